"""A small shop on Flask and PostgreSQL. `app(port)` is gunicorn's factory."""

import threading

import psycopg2
from flask import Flask

CATALOG = """
create table if not exists products as
    select id, md5(id::text) as name, 1000000 as stock from generate_series(1, 40000) as id;
create unique index if not exists by_id on products (id);
"""


def app(port: int) -> Flask:
    shop, local = Flask(__name__), threading.local()

    def query(text: str, *values: object) -> str:
        if not hasattr(local, "database"):
            local.database = psycopg2.connect(host="127.0.0.1", port=port, user="shop", dbname="postgres")
        with local.database, local.database.cursor() as cursor:
            cursor.execute(text, values)
            return str(cursor.fetchall() if cursor.description else "")

    @shop.get("/install")
    def install() -> str:
        return query(CATALOG)

    @shop.get("/products/<int:product>")
    def show(product: int) -> str:
        return query("select * from products where id = %s", product)

    @shop.get("/search/<int:word>")
    def search(word: int) -> str:
        return query("select count(*) from products where md5(name) like %s", f"%{word}%")

    @shop.get("/checkout/<int:product>")
    def checkout(product: int) -> str:
        """Everyone buys one of five products, and holds its row while the payment goes through."""
        return query(
            "update products set stock = stock - 1 where id = %s; select pg_sleep(0.01)", product % 5 + 1
        )

    @shop.get("/reports/<int:report>")
    def report(report: int) -> str:
        return query("select %s, pg_sleep(0.8)", report)

    return shop
