//! Hadoop's framing of Snappy and LZ4: each block is its plain length, and then chunks, each after its own length.

use std::io::{Cursor, Error, Read, Result, Write};

use super::codec::{Codec, Sink};

/// Hadoop's readers have a buffer of 256 kB.
const WRITTEN_BLOCK_BYTES: usize = 128 << 10;
const MOST_BLOCK_BYTES: usize = 256 << 20;

pub(super) struct FramedReader {
    file: Box<dyn Read + Send>,
    codec: Codec,
    ready: Cursor<Vec<u8>>,
    /// Of the current block, in plain bytes.
    rest: usize,
}

impl FramedReader {
    pub fn new(file: Box<dyn Read + Send>, codec: Codec) -> Self {
        Self { file, codec, ready: Cursor::default(), rest: 0 }
    }

    /// Nothing at the end of the file.
    fn length(&mut self) -> Result<Option<usize>> {
        let mut bytes = [0; 4];
        if self.file.read(&mut bytes[..1])? == 0 {
            return Ok(None);
        }
        self.file.read_exact(&mut bytes[1..])?;
        let length = Some(u32::from_be_bytes(bytes) as usize).filter(|length| *length <= MOST_BLOCK_BYTES);
        length.map(Some).ok_or_else(|| Error::other("It is not in Hadoop's framing of its codec."))
    }
}

impl Read for FramedReader {
    fn read(&mut self, out: &mut [u8]) -> Result<usize> {
        while self.ready.position() == self.ready.get_ref().len() as u64 {
            match (self.length()?, self.rest) {
                (None, 0) => return Ok(0),
                (None, _) => return Err(std::io::ErrorKind::UnexpectedEof.into()),
                (Some(block), 0) => self.rest = block,
                (Some(chunk), rest) => {
                    let (mut packed, mut plain) = (vec![0; chunk], vec![0; rest]);
                    self.file.read_exact(&mut packed)?;
                    let length = match self.codec {
                        Codec::Snappy => snap::raw::Decoder::new().decompress(&packed, &mut plain)?,
                        _ => lz4_flex::block::decompress_into(&packed, &mut plain).map_err(Error::other)?,
                    };
                    plain.truncate(length);
                    (self.ready, self.rest) = (Cursor::new(plain), rest - length);
                }
            }
        }
        self.ready.read(out)
    }
}

pub(super) struct FramedWriter<'a> {
    file: Box<dyn Write + Send + 'a>,
    codec: Codec,
}

impl<'a> FramedWriter<'a> {
    pub fn new(file: Box<dyn Write + Send + 'a>, codec: Codec) -> Self {
        Self { file, codec }
    }
}

impl Write for FramedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let block = &bytes[..bytes.len().min(WRITTEN_BLOCK_BYTES)];
        if !block.is_empty() {
            let packed = match self.codec {
                Codec::Snappy => snap::raw::Encoder::new().compress_vec(block)?,
                _ => lz4_flex::block::compress(block),
            };
            self.file
                .write_all([block.len(), packed.len()].map(|length| (length as u32).to_be_bytes()).as_flattened())?;
            self.file.write_all(&packed)?;
        }
        Ok(block.len())
    }

    fn flush(&mut self) -> Result<()> {
        self.file.flush()
    }
}

impl Sink for FramedWriter<'_> {
    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush()
    }
}
