"""Asks ALSE before doing a piece of work. It needs only the standard library.

alse gate --listen 8081 --target-p95 2s &
python3 examples/should_shed.py http://127.0.0.1:8081 acme
"""

import json
import sys
import urllib.request
import uuid
from typing import Any


def call(gate: str, method: str, **fields: object) -> Any:
    request = urllib.request.Request(f"{gate}/v1/{method}", json.dumps(fields).encode())
    with urllib.request.urlopen(request, timeout=10) as response:
        return json.load(response)


def generate(question: str, degradation: str) -> str:
    """Stands in for the real work, which would do less at a brownout stage."""
    return f"An answer to {question!r}, with degradation {degradation}."


def answer(gate: str, tenant: str, question: str) -> str:
    request_id, lineage_id = str(uuid.uuid4()), str(uuid.uuid4())
    decision = call(
        gate, "should_shed", request_id=request_id, lineage_id=lineage_id, tenant_id=tenant, token_budget=500
    )
    if decision["shed"]:
        return f"Shed for {decision['reason']}: try again in {decision['retry_after_ms']} ms."

    outcome, text = "error", ""
    try:
        outcome, text = "success", generate(question, decision["degradation"])
        return text
    finally:
        call(gate, "complete", lease_id=decision["lease_id"], outcome=outcome, tokens_used=len(text.split()))


if __name__ == "__main__":
    print(answer(gate=sys.argv[1], tenant=sys.argv[2], question="why?"))
