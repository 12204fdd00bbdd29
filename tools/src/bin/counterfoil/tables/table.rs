//! Writing one table as a Parquet file, a row group at a time.

use std::{fs::File, mem::take, path::Path, sync::Arc};

use anyhow::{Result, bail};
use counterfoil_proto::Timestamp;
use parquet::{
    basic::Compression,
    column::writer::ColumnWriter,
    data_type::{ByteArray, FixedLenByteArray},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};

/// A row group is written once its values take about so much memory.
const GROUP_BYTES: usize = 16 << 20;
/// What a value takes besides its text.
const VALUE_BYTES: usize = 48;

/// One value of a row. `None` is null, and so is an empty text.
pub enum Cell<'a> {
    Text(&'a str),
    Texts(Vec<&'a str>),
    Number(Option<i64>),
    Time(Option<Timestamp>),
    /// In millionths.
    Money(Option<i64>),
    Flag(Option<bool>),
}

/// A row's cells, each with the name of its column.
pub type Row<'a> = Vec<(&'static str, Cell<'a>)>;

impl Cell<'_> {
    pub fn number(number: impl TryInto<i64>) -> Self {
        Self::Number(Some(number.try_into().unwrap_or(i64::MAX)))
    }

    /// Its column, in Parquet's language for schemas.
    fn field(&self, name: &str) -> String {
        match self {
            Self::Text(_) => format!("optional binary {name} (STRING);"),
            Self::Texts(_) => {
                format!(
                    "required group {name} (LIST) {{ repeated group list {{ required binary element (STRING); }} }}"
                )
            }
            Self::Number(_) => format!("optional int64 {name};"),
            Self::Time(_) => format!("optional int64 {name} (TIMESTAMP(MICROS,true));"),
            Self::Money(_) => format!("optional fixed_len_byte_array(16) {name} (DECIMAL(28,6));"),
            Self::Flag(_) => format!("optional boolean {name};"),
        }
    }
}

/// The values of one column that are still to be written. Only the list for its type is used.
#[derive(Default)]
struct Column {
    texts: Vec<ByteArray>,
    numbers: Vec<i64>,
    decimals: Vec<FixedLenByteArray>,
    flags: Vec<bool>,
    definitions: Vec<i16>,
    /// Empty unless the column has lists.
    repetitions: Vec<i16>,
}

fn push<T>(values: &mut Vec<T>, value: Option<T>) -> i16 {
    value.map_or(0, |value| {
        values.push(value);
        1
    })
}

impl Column {
    /// Adds `cell`, and says about how many bytes that takes.
    fn add(&mut self, cell: Cell<'_>) -> usize {
        let (levels, texts) = (self.definitions.len(), self.texts.len());
        let micros =
            |time: Timestamp| time.seconds.saturating_mul(1_000_000).saturating_add((time.nanos / 1000).into());
        let decimal = |micros: i64| i128::from(micros).to_be_bytes().to_vec().into();
        match cell {
            Cell::Text(text) => self.definitions.push(push(&mut self.texts, (!text.is_empty()).then(|| text.into()))),
            Cell::Number(number) => self.definitions.push(push(&mut self.numbers, number)),
            Cell::Time(time) => self.definitions.push(push(&mut self.numbers, time.map(micros))),
            Cell::Money(money) => self.definitions.push(push(&mut self.decimals, money.map(decimal))),
            Cell::Flag(flag) => self.definitions.push(push(&mut self.flags, flag)),
            // An empty list has one level, as a null has.
            Cell::Texts(list) => {
                for at in 0..list.len().max(1) {
                    self.definitions.push(push(&mut self.texts, list.get(at).map(|text| (*text).into())));
                    self.repetitions.push((at > 0).into());
                }
            }
        }
        (self.definitions.len() - levels) * VALUE_BYTES + self.texts[texts..].iter().map(ByteArray::len).sum::<usize>()
    }

    fn write(self, writer: &mut ColumnWriter<'_>) -> Result<usize> {
        let (defined, repeated) =
            (Some(&self.definitions[..]), Some(&self.repetitions[..]).filter(|it| !it.is_empty()));
        Ok(match writer {
            ColumnWriter::ByteArrayColumnWriter(writer) => writer.write_batch(&self.texts, defined, repeated),
            ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&self.numbers, defined, repeated),
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                writer.write_batch(&self.decimals, defined, repeated)
            }
            ColumnWriter::BoolColumnWriter(writer) => writer.write_batch(&self.flags, defined, repeated),
            _ => bail!("a column has a type that no cell has"),
        }?)
    }
}

/// A file of rows that all have the same columns.
pub struct Table {
    file: SerializedFileWriter<File>,
    columns: Vec<Column>,
    bytes: usize,
    pub rows: u64,
}

impl Table {
    /// A table whose rows have the names and the types of `sample`.
    pub fn create(path: &Path, sample: &Row<'_>) -> Result<Self> {
        let fields: Vec<String> = sample.iter().map(|(name, cell)| cell.field(name)).collect();
        let schema = parse_message_type(&format!("message schema {{ {} }}", fields.join(" ")))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let file = SerializedFileWriter::new(File::create_new(path)?, Arc::new(schema), Arc::new(properties))?;
        Ok(Self { file, columns: sample.iter().map(|_| Column::default()).collect(), bytes: 0, rows: 0 })
    }

    pub fn add(&mut self, row: Row<'_>) -> Result<()> {
        self.bytes += self.columns.iter_mut().zip(row).map(|(column, (_, cell))| column.add(cell)).sum::<usize>();
        self.rows += 1;
        if self.bytes < GROUP_BYTES { Ok(()) } else { self.write_group() }
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for column in &mut self.columns {
            let Some(mut writer) = group.next_column()? else { break };
            take(column).write(writer.untyped())?;
            writer.close()?;
        }
        group.close()?;
        self.bytes = 0;
        Ok(())
    }

    /// Ends the file, and syncs it.
    pub fn finish(mut self) -> Result<()> {
        if self.bytes > 0 {
            self.write_group()?;
        }
        Ok(self.file.into_inner()?.sync_all()?)
    }
}
