//! What an error shows of a token that Prometheus echoes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::{fs, thread};

use alse_import::Source;
use clap::{Args, Command, FromArgMatches};

use crate::zone;

#[test]
fn an_echoed_token_is_masked_however_it_is_escaped() {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("echoed-token");
    fs::write(&file, "Qzx/Wvy+Jkq=Zpw").unwrap();
    let echoes = [
        r"Qzx\/Wvy+Jkq=Zpw",
        r"Qzx\\\/Wvy+Jkq=Zpw",
        r"Qzx/Wvy\u002BJkq\u003dZpw",
        "Qzx%2fWvy+Jkq%3dZpw",
        "Qzx&#x2F;Wvy&#43;Jkq=Zpw",
    ];
    let body = format!("bad {} end", echoes.join(" "));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.find(String::is_empty);
            let head =
                format!("HTTP/1.1 403 Forbidden\r\nconnection: close\r\ncontent-length: {}", body.len());
            write!(&stream, "{head}\r\n\r\n{body}").unwrap();
            // Closing with some of the request unread would reset the connection.
            lines.for_each(drop);
        }
    });
    let flags =
        ["--prometheus", &url, "--query", "up", "--prometheus-bearer-token-file", file.to_str().unwrap()];
    let matches = Source::augment_args(Command::new("test").no_binary_name(true)).get_matches_from(flags);
    let error = Source::from_arg_matches(&matches).unwrap().read(&zone()).err().unwrap();
    assert!(format!("{error:#}").contains("bad *** *** *** *** *** end"), "{error:#}");
}
