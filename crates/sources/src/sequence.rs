//! Hadoop's sequence files of the standard Writables, as the columns `key` and `value`.
//!
//! Records, or compressed blocks of them, lie between sync markers. A piece owns those that follow a marker which starts
//! within its bytes.

use std::io::{BufRead, BufReader, Cursor, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_functions_structured::Options;
use firesteel_operators::{BATCH_ROWS, Reader, Stored};
use firesteel_storage::OpenFile;
use firesteel_types::arrow::{array_of, value_at};
use firesteel_types::{DataType, Field, Result, Value, bail, unsupported};

use crate::batches::{after_marker, invalid};
use crate::format::{Format, Piece, Writer, while_reading};
use crate::listing::DataFile;
use crate::text::Codec;

const MAGIC: &[u8; 4] = b"SEQ\x06";
const PACKAGE: &str = "org.apache.hadoop.io.";
/// In place of a record's length, before a marker.
const ESCAPE: i32 = -1;
const ROW_BYTES: u64 = 32;
const BATCH_BYTES: usize = 8 << 20;
const WRITABLES: [(&str, DataType); 12] = [
    ("Text", DataType::String),
    ("IntWritable", DataType::Int),
    ("LongWritable", DataType::Long),
    ("DoubleWritable", DataType::Double),
    ("FloatWritable", DataType::Float),
    ("BooleanWritable", DataType::Boolean),
    ("BytesWritable", DataType::Binary),
    ("NullWritable", DataType::Null),
    ("ByteWritable", DataType::Byte),
    ("ShortWritable", DataType::Short),
    ("VIntWritable", DataType::Int),
    ("VLongWritable", DataType::Long),
];
/// In the order of [`Codec`].
const CODECS: [&str; 7] = ["", "Gzip", "Default", "BZip2", "ZStandard", "Snappy", "Lz4"];

type Writable = &'static (&'static str, DataType);

fn fixed<const N: usize>(bytes: &mut dyn Read) -> Result<[u8; N]> {
    let mut read = [0; N];
    Ok(bytes.read_exact(&mut read).map(|()| read)?)
}

/// Never allocates more than is there.
fn sized(bytes: &mut dyn Read, length: i64) -> Result<Vec<u8>> {
    let mut read = Vec::new();
    let found = bytes.take(length.max(0) as u64).read_to_end(&mut read)?;
    if found as i64 == length { Ok(read) } else { Err(invalid("A record is cut short.")) }
}

fn variable(bytes: &mut dyn Read) -> Result<i64> {
    let first = i8::from_be_bytes(fixed(bytes)?);
    let (is_negative, count) = match first {
        -112.. => return Ok(first.into()),
        -120.. => (false, -112 - first),
        _ => (true, -120 - first),
    };
    let value = sized(bytes, count.into())?.iter().fold(0, |value, byte| value << 8 | i64::from(*byte));
    Ok(if is_negative { !value } else { value })
}

fn prefixed(bytes: &mut dyn Read) -> Result<Vec<u8>> {
    variable(bytes).and_then(|length| sized(bytes, length))
}

fn put_length(length: usize, out: &mut Vec<u8>) {
    let count = if length < 128 { 0 } else { 8 - (length as u64).leading_zeros() as usize / 8 };
    out.push(if count == 0 { length as u8 } else { (-112 - count as i8) as u8 });
    out.extend(&(length as u64).to_be_bytes()[8 - count..]);
}

fn put_prefixed(bytes: &[u8], out: &mut Vec<u8>) {
    put_length(bytes.len(), out);
    out.extend(bytes);
}

fn read_value((name, data_type): Writable, bytes: &mut dyn Read) -> Result<Value> {
    Ok(match data_type {
        _ if name.starts_with('V') => Value::Int(variable(bytes)?),
        DataType::String => Value::String(String::from_utf8_lossy(&prefixed(bytes)?).into()),
        DataType::Binary => {
            Value::Binary(fixed(bytes).and_then(|size| sized(bytes, i32::from_be_bytes(size).into()))?.into())
        }
        DataType::Boolean => Value::Boolean(fixed(bytes)? != [0]),
        DataType::Byte => Value::Int(i8::from_be_bytes(fixed(bytes)?).into()),
        DataType::Short => Value::Int(i16::from_be_bytes(fixed(bytes)?).into()),
        DataType::Int => Value::Int(i32::from_be_bytes(fixed(bytes)?).into()),
        DataType::Long => Value::Int(i64::from_be_bytes(fixed(bytes)?)),
        DataType::Float => Value::Float(f32::from_be_bytes(fixed(bytes)?).into()),
        DataType::Double => Value::Float(f64::from_be_bytes(fixed(bytes)?)),
        _ => Value::Null,
    })
}

fn put_value(value: &Value, data_type: &DataType, out: &mut Vec<u8>) -> Result<()> {
    match (value, data_type) {
        (_, DataType::Null) => {}
        (Value::String(text), _) => put_prefixed(text.as_bytes(), out),
        (Value::Binary(bytes), _) => out.extend((bytes.len() as u32).to_be_bytes().iter().chain(&**bytes)),
        (Value::Boolean(flag), _) => out.push(u8::from(*flag)),
        (Value::Int(number), _) => {
            out.extend(&number.to_be_bytes()[8 - data_type.to_arrow().primitive_width().unwrap_or(8)..])
        }
        (Value::Float(number), DataType::Float) => out.extend((*number as f32).to_be_bytes()),
        (Value::Float(number), _) => out.extend(number.to_be_bytes()),
        _ => bail!(Execution, "IO_ERROR", "A sequence file cannot hold a null among values of {}.", data_type.sql()),
    }
    Ok(())
}

struct Header {
    writables: [Writable; 2],
    codec: Codec,
    in_blocks: bool,
    marker: [u8; 16],
    length: u64,
}

impl Header {
    fn read(file: &OpenFile) -> Result<Self> {
        let bytes = &mut BufReader::new(file.stream(0..u64::MAX)).take(u64::MAX);
        if fixed(bytes).ok().as_ref() != Some(MAGIC) {
            return Err(invalid("It is not a sequence file of version 6."));
        }
        let mut writable = || {
            let class = String::from_utf8_lossy(&prefixed(bytes)?).into_owned();
            let known = WRITABLES.iter().find(|(name, _)| class.strip_prefix(PACKAGE) == Some(name));
            known.ok_or_else(|| unsupported!("sequence files of {class}"))
        };
        let (writables, [is_compressed, in_blocks]) = ([writable()?, writable()?], fixed(bytes)?);
        let codec =
            if is_compressed == 0 { Codec::None } else { Codec::named(&String::from_utf8_lossy(&prefixed(bytes)?))? };
        (0..2 * u64::from(u32::from_be_bytes(fixed(bytes)?))).try_for_each(|_| prefixed(bytes).map(drop))?;
        Ok(Self {
            writables,
            codec,
            in_blocks: in_blocks != 0,
            marker: fixed(bytes)?,
            length: u64::MAX - bytes.limit(),
        })
    }
}

pub(crate) struct SequenceFiles {
    codec: Codec,
}

impl SequenceFiles {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self { codec: options.get("compression").map_or(Ok(Codec::None), Codec::named)? })
    }
}

impl Format for SequenceFiles {
    fn name(&self) -> &'static str {
        "sequencefile"
    }

    fn holds(&self, data_type: &DataType) -> bool {
        WRITABLES.iter().any(|(_, known)| known == data_type)
    }

    fn infer(&self, files: &[DataFile], _: usize) -> Result<Option<Vec<Field>>> {
        let Some(file) = files.iter().find(|file| file.length > 0) else { return Ok(None) };
        let header =
            file.open().and_then(|opened| Header::read(&opened)).map_err(|cause| while_reading(file, cause))?;
        let field = |(name, (_, data_type)): (&str, Writable)| Field::new(name, data_type.clone(), true);
        Ok(Some(["key", "value"].into_iter().zip(header.writables).map(field).collect()))
    }

    fn is_splittable(&self, _: &DataFile) -> bool {
        true
    }

    fn pieces(&self, _: &DataFile, bytes: Range<u64>) -> Result<Vec<Piece>> {
        Ok(vec![Piece::new(bytes.clone(), (bytes.end - bytes.start).div_ceil(ROW_BYTES) as usize)])
    }

    fn reader(&self, file: &DataFile, piece: &Piece, fields: &Arc<[Field]>, _: &[usize]) -> Result<Box<dyn Reader>> {
        let file = file.open()?;
        let header = Header::read(&file)?;
        if !fields.iter().map(|field| &field.data_type).eq(header.writables.map(|(_, data_type)| data_type)) {
            let [key, value] = header.writables.map(|(name, _)| name);
            return Err(invalid(format!("It holds {key} and {value}, which are not the types that are read.")));
        }
        let edge =
            |offset: u64| after_marker(&file, &header.marker, offset.max(header.length - header.marker.len() as u64));
        let bytes = BufReader::new(file.stream(edge(piece.range.start)?..edge(piece.range.end)?));
        Ok(Box::new(Records { header, bytes, estimate: piece.rows, columns: Default::default() }))
    }

    fn suffix(&self) -> Result<String> {
        Ok(String::new())
    }

    fn writer(&self, mut file: Box<dyn Write + Send>, fields: &[Field]) -> Result<Box<dyn Writer>> {
        let [key, value] = fields else {
            bail!(Analysis, "UNSUPPORTED_FEATURE", "A sequence file holds a key and a value.")
        };
        let (types, marker, mut header) =
            ([key, value].map(|it| it.data_type.clone()), uuid::Uuid::new_v4().into_bytes(), MAGIC.to_vec());
        for (name, _) in types.iter().filter_map(|data_type| WRITABLES.iter().find(|(_, known)| known == data_type)) {
            put_prefixed(format!("{PACKAGE}{name}").as_bytes(), &mut header);
        }
        header.extend([u8::from(self.codec != Codec::None); 2]);
        if self.codec != Codec::None {
            put_prefixed(format!("{PACKAGE}compress.{}Codec", CODECS[self.codec as usize]).as_bytes(), &mut header);
        }
        file.write_all(&[&header[..], &[0; 4], &marker].concat())?;
        Ok(Box::new(RecordWriter { file, types, marker, codec: self.codec }))
    }
}

struct Records {
    header: Header,
    bytes: BufReader<firesteel_storage::Stream>,
    estimate: usize,
    columns: [Vec<Value>; 2],
}

impl Records {
    /// Reads a marker, a record or a block, and says how many bytes of records that was.
    fn step(&mut self) -> Result<usize> {
        let (Header { writables, codec, in_blocks, marker, .. }, bytes) = (&self.header, &mut self.bytes);
        // A block has a marker before it, and no count of records begins as its escape does.
        if !*in_blocks || bytes.fill_buf()?.first() == Some(&0xFF) {
            let length = i32::from_be_bytes(fixed(bytes)?);
            if length == ESCAPE {
                return if fixed(bytes)? == *marker { Ok(0) } else { Err(invalid("A sync marker is damaged.")) };
            }
            let key_length = i32::from_be_bytes(fixed(bytes)?).into();
            let (key, value) = (sized(bytes, key_length)?, sized(bytes, i64::from(length) - key_length)?);
            self.columns[0].push(read_value(writables[0], &mut &key[..])?);
            self.columns[1].push(read_value(writables[1], &mut codec.decompress(Cursor::new(value))?)?);
            return Ok(length as usize);
        }
        let count = variable(bytes)?;
        for (column, writable) in self.columns.iter_mut().zip(writables) {
            let mut buffer =
                || Ok::<_, firesteel_types::Error>(BufReader::new(codec.decompress(Cursor::new(prefixed(bytes)?))?));
            let (mut lengths, mut values) = (buffer()?, buffer()?);
            for _ in 0..count {
                column.push(variable(&mut lengths).and_then(|_| read_value(writable, &mut values))?);
            }
        }
        Ok(BATCH_BYTES)
    }
}

impl Reader for Records {
    fn rows(&self) -> usize {
        self.estimate
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        let mut read = 0;
        self.columns.iter_mut().for_each(Vec::clear);
        while (self.columns[0].is_empty() || (read < BATCH_BYTES && self.columns[0].len() < BATCH_ROWS))
            && !self.bytes.fill_buf()?.is_empty()
        {
            read += self.step()?;
        }
        Ok(Some(self.columns[0].len()).filter(|rows| *rows > 0))
    }

    fn column(&mut self, field: usize) -> Result<Stored> {
        array_of(&self.columns[field], &self.header.writables[field].1).map(Stored::Plain)
    }
}

struct RecordWriter {
    file: Box<dyn Write + Send>,
    types: [DataType; 2],
    marker: [u8; 16],
    codec: Codec,
}

impl Writer for RecordWriter {
    /// A batch follows a marker, as records or as one compressed block.
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (mut out, mut buffers) =
            ([&ESCAPE.to_be_bytes()[..], &self.marker].concat(), <[[Vec<u8>; 2]; 2]>::default());
        for row in 0..batch.num_rows() {
            for ((column, data_type), [lengths, values]) in batch.columns().iter().zip(&self.types).zip(&mut buffers) {
                let start = values.len();
                put_value(&value_at(column, row), data_type, values)?;
                put_length(values.len() - start, lengths);
            }
            if let ([[_, key], [_, value]], Codec::None) = (&mut buffers, self.codec) {
                out.extend(
                    [key.len() + value.len(), key.len()].map(|length| (length as u32).to_be_bytes()).as_flattened(),
                );
                out.extend(key.drain(..).chain(value.drain(..)));
            }
        }
        if self.codec != Codec::None {
            put_length(batch.num_rows(), &mut out);
            for buffer in buffers.as_flattened() {
                put_prefixed(&self.codec.compressed(buffer)?, &mut out);
            }
        }
        Ok(self.file.write_all(&out)?)
    }

    fn held_bytes(&self) -> usize {
        0
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.file.flush()?)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush()
    }
}
