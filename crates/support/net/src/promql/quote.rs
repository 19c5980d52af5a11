//! Quotes what a server said as one short line of plain text, with any credential that it echoed masked.

use std::collections::HashSet;

use alse_config::text::printable;
use http::header::AUTHORIZATION;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::{Request, Url};

const MAX_READ_BYTES: usize = 16 << 10;
const MAX_QUOTED_CHARS: usize = 400;
/// Any run of this many bytes of a secret is masked, since a server may echo only a part, or escape some of it.
const RUN_BYTES: usize = 8;
const MASK: &str = "***";

/// Knows the secrets that went with one request.
pub(super) struct Quoter(Vec<String>);

impl Quoter {
    /// `url` is as it was configured, and `credential` is the token or the password.
    pub fn new(request: &Request, url: &Url, credential: Option<&str>) -> Self {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let mut secrets: Vec<String> = credential.map(str::to_owned).into_iter().collect();
        // A user name with no password is a token.
        secrets.push(decoded(url.password().unwrap_or(url.username())));
        let authorization = request.headers().get(AUTHORIZATION).map(text);
        secrets.extend(authorization.and_then(|value| Some(value.split_once(' ')?.1.to_owned())));
        // Any long header or parameter may be an API key. A tenant's name is not, and an error may be about it.
        let headers = request.headers().iter();
        let headers =
            headers.filter(|(name, _)| !["authorization", "x-scope-orgid"].contains(&name.as_str()));
        let others = headers.map(|(_, value)| text(value)).chain(url.query_pairs().map(|pair| pair.1.into()));
        secrets.extend(others.filter(|value| value.len() >= RUN_BYTES));
        secrets.retain(|secret| !secret.is_empty());
        Self(secrets)
    }

    /// It is masked before it is reshaped or cut, since what is left of a secret might not be recognised.
    pub fn quote(&self, said: &[u8]) -> String {
        let text = self.masked(&said[..said.len().min(MAX_READ_BYTES)]);
        let text = if text.trim_start().starts_with('<') { without_markup(&text) } else { text };
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        match line.char_indices().nth(MAX_QUOTED_CHARS) {
            Some((end, _)) => printable(&line[..end]) + "…",
            None => printable(&line),
        }
    }

    fn masked(&self, said: &[u8]) -> String {
        let mut is_secret = vec![false; said.len()];
        let (plain, starts) = unescaped(said);
        for secret in self.0.iter().flat_map(|secret| spellings(secret)) {
            let length = secret.len().min(RUN_BYTES);
            let runs: HashSet<&[u8]> = secret.as_bytes().windows(length).collect();
            for (at, _) in said.windows(length).enumerate().filter(|(_, run)| runs.contains(run)) {
                is_secret[at..at + length].fill(true);
            }
            for (at, _) in plain.windows(length).enumerate().filter(|(_, run)| runs.contains(run)) {
                is_secret[starts[at]..starts[at + length]].fill(true);
            }
        }
        let (mut masked, mut at) = (Vec::new(), 0);
        for stretch in is_secret.chunk_by(bool::eq) {
            masked.extend(if stretch[0] { MASK.as_bytes() } else { &said[at..at + stretch.len()] });
            at += stretch.len();
        }
        String::from_utf8_lossy(&masked).into_owned()
    }
}

/// As it is, and as a URL, JSON and HTML would have it.
fn spellings(secret: &str) -> HashSet<String> {
    let in_url =
        utf8_percent_encode(secret, const { &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.') });
    let in_json = secret.replace('\\', "\\\\").replace('"', "\\\"");
    let in_html = secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    [secret.to_owned(), in_url.to_string(), in_json, in_html].into()
}

/// Servers differ in which characters they escape, so the escapes are undone. With the bytes comes where each starts
/// in `said`, and then its end.
fn unescaped(said: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut plain, mut starts, mut at) = (Vec::new(), vec![0], 0);
    while at < said.len() {
        let (byte, length) = escape(&said[at..]).unwrap_or((said[at], 1));
        at += length;
        plain.push(byte);
        starts.push(at);
    }
    (plain, starts)
}

/// The byte that an escape of JSON, a URL or HTML at the start of `text` stands for, and the escape's length.
fn escape(text: &[u8]) -> Option<(u8, usize)> {
    let byte = |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    // JSON that is quoted in JSON has more of them.
    let slashes = text.iter().take(7).take_while(|&&byte| byte == b'\\').count();
    match (slashes, &text[slashes..]) {
        (1.., [mark @ (b'/' | b'"' | b'\''), ..]) => Some((*mark, slashes + 1)),
        (1.., [b'u', b'0', b'0', high, low, ..]) => Some((byte(&[*high, *low], 16)?, slashes + 5)),
        (0, [b'%', high, low, ..]) => Some((byte(&[*high, *low], 16)?, 3)),
        (0, [b'&', b'#', b'x' | b'X', high, low, b';', ..]) => Some((byte(&[*high, *low], 16)?, 6)),
        (0, [b'&', b'#', rest @ ..]) => {
            let digits = rest.iter().take(4).position(|&byte| byte == b';')?;
            Some((byte(&rest[..digits], 10)?, digits + 3))
        }
        _ => None,
    }
}

/// The words of a gateway's error page.
fn without_markup(page: &str) -> String {
    let is_shown = |tag: &str| !["style", "script"].iter().any(|name| tag.to_lowercase().starts_with(name));
    let parts = page.split('<').filter_map(|part| part.split_once('>'));
    parts.filter(|(tag, _)| is_shown(tag)).map(|(_, text)| text).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quote(secret: &str, said: &str) -> String {
        Quoter(vec![secret.to_owned()]).quote(said.as_bytes())
    }

    #[test]
    fn a_secret_is_masked_whole_cut_short_or_escaped() {
        assert_eq!(quote("eyJhbGciOiJSUzI1NiJ9", "bad eyJhbGciOiJSUzI1NiJ9!"), "bad ***!");
        assert_eq!(quote("eyJhbGciOiJSUzI1NiJ9", "bad eyJhbGciOi..."), "bad ***...");
        assert_eq!(quote("p&\"w", r#"p&"w p%26%22w p&\"w p&amp;"w"#), "*** *** *** ***");
        let at_the_cut = quote("hunter2", &format!("{}hunter2 and more", "x".repeat(MAX_QUOTED_CHARS - 4)));
        assert!(at_the_cut.ends_with("x*** …"), "{at_the_cut}");
    }

    #[test]
    fn a_page_becomes_one_short_line_that_a_terminal_will_not_obey() {
        let page = "<html>\r\n<style>h1 { color: red }</style><h1>401 No\u{1b}[2J</h1>\n<p>Log in</p></html>";
        assert_eq!(quote("secret", page), r"401 No\u{1b}[2J Log in");
        assert_eq!(quote("secret", &"é".repeat(1 << 20)).chars().count(), MAX_QUOTED_CHARS + 1);
    }
}
