//! Turns a file or a pipe into text: whole for a table, and line by line for a log.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::rc::Rc;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

const MAX_TABLE_BYTES: usize = 64 << 20;
pub(crate) const MAX_ROW_BYTES: usize = 4 << 20;
/// What is looked at to tell the format.
const HEAD_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(crate) struct Input<'a> {
    head: Vec<u8>,
    rest: Box<dyn Read + 'a>,
    is_cut_off: Rc<Cell<bool>>,
}

impl<'a> Input<'a> {
    pub fn open(mut reader: impl Read + 'a) -> anyhow::Result<Self> {
        let (mut magic, is_cut_off) = (Vec::new(), Rc::new(Cell::new(false)));
        reader.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
        let is_gzip = magic == GZIP_MAGIC;
        let mut bytes: Box<dyn Read + 'a> = Box::new(Cursor::new(magic).chain(reader));
        if is_gzip {
            bytes = Box::new(Gzip { decoder: MultiGzDecoder::new(bytes), is_cut_off: is_cut_off.clone() });
        }
        let mut rest = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let mut head = Vec::new();
        rest.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        Ok(Self { head, rest: Box::new(rest), is_cut_off })
    }

    /// The first lines, each of them whole.
    pub fn head(&self) -> Cow<'_, str> {
        let last_break = self.head.iter().rposition(|byte| b"\r\n".contains(byte));
        text_of(if self.head.len() < HEAD_BYTES { &self.head } else { &self.head[..last_break.unwrap_or(0)] })
    }

    pub fn into_text(self) -> anyhow::Result<String> {
        let mut bytes = self.head;
        self.rest.take((MAX_TABLE_BYTES + 1 - bytes.len()) as u64).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() <= MAX_TABLE_BYTES,
            "it is over the limit of 64 MiB for a table: export fewer series, or a step of a minute"
        );
        ensure!(!self.is_cut_off.get(), "its gzip stream is cut off");
        ensure!(
            !bytes.contains(&0),
            "this is not a text file: export it as CSV, or unpack it if it is compressed with anything but gzip"
        );
        Ok(String::from_utf8(bytes).unwrap_or_else(|error| text_of(error.as_bytes()).into_owned()))
    }

    /// Gives `take` each line that is not blank, with its number and a line feed at its end. Returns whether a gzip
    /// stream was cut off.
    pub fn for_each_line(
        self,
        mut take: impl FnMut(u64, &str) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let end = line_end(&self.head);
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(self.head).chain(self.rest));
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            if reader.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(end, &mut line)? == 0 {
                break;
            }
            ensure!(line.len() <= MAX_ROW_BYTES, "line {number} is over the limit of 4 MiB");
            line.pop_if(|last| *last == end);
            line.push(b'\n');
            let text = text_of(&line);
            // A crash or a truncating rotation leaves zeros, and each of several joined files may have its mark.
            let text = text.trim_start_matches(['\0', '\u{feff}']);
            if !text.trim_ascii_start().is_empty() {
                take(number, text).with_context(|| format!("line {number}"))?;
            }
        }
        Ok(self.is_cut_off.get())
    }
}

/// Spreadsheets on the Mac end lines with a carriage return alone, and keep line feeds for inside a cell.
pub(crate) fn line_end(text: &[u8]) -> u8 {
    let start = &text[..text.len().min(BUFFER_BYTES)];
    let count = |end: u8| start.iter().filter(|&&byte| byte == end).count();
    if count(b'\r') > 2 * count(b'\n') + 1 { b'\r' } else { b'\n' }
}

/// The strict check is several times as fast as the lossy one.
fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// Ends quietly where the stream is cut off, since a log is of use up to there.
struct Gzip<R> {
    decoder: MultiGzDecoder<R>,
    is_cut_off: Rc<Cell<bool>>,
}

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_cut_off.get() {
            return Ok(0);
        }
        self.decoder.read(buffer).or_else(|error| match error.kind() {
            ErrorKind::UnexpectedEof => {
                self.is_cut_off.set(true);
                Ok(0)
            }
            ErrorKind::InvalidInput | ErrorKind::InvalidData => Err(io::Error::other(format!(
                "its gzip stream is damaged ({error}): if it joins compressed and plain files, join them with zcat -f"
            ))),
            _ => Err(error),
        })
    }
}
