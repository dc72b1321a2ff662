//! The compression and character encoding of a text file.

use std::io::{Read, Result as Io, Write};

use encoding_rs::{Decoder, Encoding};
use firesteel_types::{Result, bail, unsupported};

use super::framed::{FramedReader, FramedWriter};
use crate::listing::DataFile;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    None,
    Gzip,
    Deflate,
    Bzip2,
    Zstd,
    Snappy,
    Lz4,
}

/// A stream that must be told where it ends.
pub(crate) trait Sink: Write + Send {
    fn finish(self: Box<Self>) -> Io<()>;
}

type File<'a> = Box<dyn Write + Send + 'a>;

impl Sink for File<'_> {
    fn finish(mut self: Box<Self>) -> Io<()> {
        self.flush()
    }
}

macro_rules! sinks {
    ($($encoder:ty),+) => {$(
        impl Sink for $encoder {
            fn finish(self: Box<Self>) -> Io<()> {
                <$encoder>::finish(*self)?.flush()
            }
        }
    )+};
}

sinks!(
    flate2::write::GzEncoder<File<'_>>,
    flate2::write::ZlibEncoder<File<'_>>,
    bzip2::write::BzEncoder<File<'_>>,
    zstd::Encoder<'static, File<'_>>
);

impl Codec {
    pub fn named(name: &str) -> Result<Self> {
        let lower = name.to_lowercase();
        Ok(match lower.rsplit('.').next().unwrap_or_default().trim_end_matches("codec") {
            "none" | "uncompressed" => Self::None,
            "gzip" => Self::Gzip,
            "deflate" | "default" => Self::Deflate,
            "bzip2" => Self::Bzip2,
            "zstd" | "zstandard" => Self::Zstd,
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            _ => bail!(
                IllegalArgument,
                "CODEC_NOT_AVAILABLE.WITH_AVAILABLE_CODECS_SUGGESTION",
                "There is no codec `{name}`. Text files take none, gzip, deflate, bzip2, zstd, snappy and lz4."
            ),
        })
    }

    pub fn of_file(file: &DataFile) -> Self {
        match file.location.path().extension().and_then(|extension| extension.to_str()).unwrap_or_default() {
            "gz" | "gzip" => Self::Gzip,
            "deflate" => Self::Deflate,
            "bz2" => Self::Bzip2,
            "zst" | "zstd" => Self::Zstd,
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            _ => Self::None,
        }
    }

    pub fn extension(self) -> &'static str {
        ["", ".gz", ".deflate", ".bz2", ".zst", ".snappy", ".lz4"][self as usize]
    }

    pub fn decompress(self, file: impl Read + Send + 'static) -> Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::None => Box::new(file),
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Self::Deflate => Box::new(flate2::read::ZlibDecoder::new(file)),
            Self::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(file)),
            Self::Zstd => Box::new(zstd::Decoder::new(file)?),
            Self::Snappy | Self::Lz4 => Box::new(FramedReader::new(Box::new(file), self)),
        })
    }

    pub fn compressed(self, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        let mut sink = self.compress(Box::new(&mut out))?;
        sink.write_all(bytes)?;
        sink.finish()?;
        Ok(out)
    }

    pub fn compress<'a>(self, file: File<'a>) -> Result<Box<dyn Sink + 'a>> {
        Ok(match self {
            Self::None => Box::new(file),
            Self::Gzip => Box::new(flate2::write::GzEncoder::new(file, Default::default())),
            Self::Deflate => Box::new(flate2::write::ZlibEncoder::new(file, Default::default())),
            Self::Bzip2 => Box::new(bzip2::write::BzEncoder::new(file, Default::default())),
            Self::Zstd => Box::new(zstd::Encoder::new(file, 0)?),
            Self::Snappy | Self::Lz4 => Box::new(FramedWriter::new(file, self)),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charset {
    Utf8,
    /// Apart from the others, because browsers' tables take its name for Windows-1252.
    Latin1,
    Other(&'static Encoding),
}

impl Charset {
    pub fn named(name: &str) -> Result<Self> {
        Ok(
            match (
                name.to_lowercase().replace(['-', '_'], "").as_str(),
                Encoding::for_label_no_replacement(name.as_bytes()),
            ) {
                ("utf8" | "usascii" | "ascii", _) => Self::Utf8,
                ("iso88591" | "latin1", _) => Self::Latin1,
                ("utf16", _) => Self::Other(encoding_rs::UTF_16BE),
                (_, Some(encoding)) => Self::Other(encoding),
                (_, None) => return Err(unsupported!("the encoding `{name}`")),
            },
        )
    }

    pub fn to_utf8(self, bytes: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
        let decoder = match self {
            Self::Utf8 => return bytes,
            Self::Latin1 => None,
            Self::Other(encoding) => Some(encoding.new_decoder()),
        };
        Box::new(Transcoder { bytes: Some(bytes), decoder, ready: Default::default() })
    }

    /// As in Java, a character that the encoding lacks becomes `?`.
    pub fn encode(self, text: &str) -> std::borrow::Cow<'_, [u8]> {
        let units = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
        match self {
            Self::Utf8 => text.as_bytes().into(),
            Self::Latin1 => text.chars().map(|letter| u8::try_from(letter).unwrap_or(b'?')).collect(),
            Self::Other(encoding) if encoding == encoding_rs::UTF_16BE => units(u16::to_be_bytes),
            Self::Other(encoding) if encoding == encoding_rs::UTF_16LE => units(u16::to_le_bytes),
            Self::Other(encoding) => match encoding.encode(text) {
                (bytes, _, false) => bytes,
                _ => {
                    let known = text.replace(|letter: char| encoding.encode(letter.encode_utf8(&mut [0; 4])).2, "?");
                    encoding.encode(&known).0.into_owned().into()
                }
            },
        }
    }
}

struct Transcoder {
    /// Nothing once it has ended.
    bytes: Option<Box<dyn Read + Send>>,
    /// Nothing for Latin-1.
    decoder: Option<Decoder>,
    ready: std::io::Cursor<String>,
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> Io<usize> {
        while self.ready.position() == self.ready.get_ref().len() as u64
            && let Some(bytes) = &mut self.bytes
        {
            let mut raw = [0; 16 << 10];
            let length = bytes.read(&mut raw)?;
            let mut text = String::with_capacity(4 * length + 16);
            match &mut self.decoder {
                Some(decoder) => _ = decoder.decode_to_string(&raw[..length], &mut text, length == 0),
                None => text.extend(raw[..length].iter().map(|byte| char::from(*byte))),
            }
            self.ready = std::io::Cursor::new(text);
            self.bytes.take_if(|_| length == 0);
        }
        self.ready.read(out)
    }
}
