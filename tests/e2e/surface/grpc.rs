//! gRPC methods, and the messages of ALSE's own services.

use alse_testkit::{Body, Client, Daemon, body};
use http::Request;

use crate::ALSE;
use crate::daemons::{Daemons, TARGET};
use crate::list::{Found, sections};
use crate::protobuf::{Message, bytes_field, frame};

/// PERMISSION_DENIED and UNIMPLEMENTED. Access control gives the first for a route that it does not know.
const NOT_SERVED: [&str; 2] = ["7", "12"];
/// `FieldDescriptorProto.Type`, in order from 1.
const TYPES: &str = "double float int64 uint64 int32 fixed64 fixed32 bool string group message bytes uint32 enum \
                     sfixed32 sfixed64 sint32 sint64";

#[tokio::test]
async fn every_method_is_still_served() {
    let daemons = Daemons::alone().await;
    for section in sections(include_str!("v1/grpc.txt")) {
        for listener in section.heading.split(',') {
            let (client, mut served) = (Client::http2(daemons.address(listener).await), Found::new());
            for &method in &section.items {
                let response = client.open(call(method, &[])).await;
                let status = response.headers().get("grpc-status").map(|status| status.to_str().unwrap());
                if response.status() == 200 && status.is_none_or(|status| !NOT_SERVED.contains(&status)) {
                    served.insert(method.to_owned());
                }
            }
            section.assert_kept(&served);
        }
    }
}

#[tokio::test]
async fn every_message_keeps_the_names_numbers_and_types_of_its_fields() {
    let gate = Daemon::deciding(ALSE, TARGET).await;
    let client = Client::http2(gate.address);
    for section in sections(include_str!("v1/protos.txt")) {
        let file_containing_symbol = bytes_field(4, section.heading);
        let method = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
        let answer = client.send(call(method, &file_containing_symbol)).await;
        assert!(!answer.body.is_empty(), "there is no {}", section.heading);
        let responses = Message::unframe(&answer.body).messages(4);
        let files = responses.iter().flat_map(|response| response.messages(1));
        section.assert_kept(&files.flat_map(|file| declarations(&file, section.heading)).collect());
    }
}

fn call(method: &str, message: &[u8]) -> Request<Body> {
    let request = Request::post(method).header("content-type", "application/grpc").header("te", "trailers");
    request.body(body(frame(message))).unwrap()
}

/// The methods or the fields of `symbol`. The numbers are those of `descriptor.proto`.
fn declarations(file: &Message, symbol: &str) -> Vec<String> {
    let members = |kind| {
        let mut all = file.messages(kind).into_iter();
        all.find(|each| format!("{}.{}", file.text(2), each.text(1)) == symbol)
            .map_or_else(Vec::new, |each| each.messages(2))
    };
    members(6).iter().map(method).chain(members(4).iter().map(field)).collect()
}

fn method(method: &Message) -> String {
    let [input, output] = [(5, 2), (6, 3)].map(|(streams, name)| {
        format!("{}{}", if method.number(streams) == 1 { "stream " } else { "" }, &method.text(name)[1..])
    });
    format!("rpc {}({input}) returns ({output})", method.text(1))
}

fn field(field: &Message) -> String {
    let label = match (field.number(4), field.number(17)) {
        (3, _) => "repeated ",
        (_, 1) => "optional ",
        _ => "",
    };
    let kind = TYPES.split(' ').nth(field.number(5) as usize - 1).unwrap();
    format!("{label}{kind}{} {} = {}", field.text(6), field.text(1), field.number(3))
}
