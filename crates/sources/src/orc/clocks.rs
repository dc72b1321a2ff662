//! ORC's dates and timestamps, as Spark means them.
//!
//! A timestamp is the seconds since 2015 began in the writer's zone. A reader in that zone gets the instant back, and
//! one elsewhere gets the same wall clock. Both zones are the machines', whatever the sessions' are. The calendar is the
//! hybrid one, unless a file says otherwise.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType as ArrowType, Decimal128Type, Int64Type, TimestampMicrosecondType, TimestampNanosecondType,
};
use firesteel_types::{Result, Zone};

use crate::batches::{cast, invalid};
use crate::calendars::{FIRST_AGREED_MICROS, Rebase, standard_offset};

/// 2015-01-01.
const EPOCH_MICROS: i64 = 1_420_070_400_000_000;
const SECOND_MICROS: i64 = 1_000_000;

/// The instant from which a writer in this zone counts.
pub(super) fn epoch_in(zone: &Zone) -> i64 {
    zone.to_utc(EPOCH_MICROS)
}

/// A zone's name as Java and the tz database both know it.
pub(super) fn stored_name(zone: &Zone) -> Option<&str> {
    Some(zone.name()).filter(|name| name.contains('/'))
}

pub(super) struct Clocks {
    writer: Zone,
    machine: Zone,
    is_proleptic: bool,
}

impl Clocks {
    /// A file that names no zone is read as if it had been written here.
    pub fn new(writer: &str, machine: Zone, is_proleptic: bool) -> Self {
        let writer =
            if writer.is_empty() { machine.clone() } else { Zone::parse(writer).unwrap_or_else(|_| Zone::utc()) };
        Self { writer, machine, is_proleptic }
    }

    pub fn read_leaf(&self, array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
        let (micros, zone) = match (array.data_type(), target) {
            (ArrowType::Decimal128(..), ArrowType::Timestamp(..)) => (self.instants(array)?, &self.machine),
            (ArrowType::Timestamp(..), _) => {
                let nanos = array.as_primitive::<TimestampNanosecondType>();
                return Ok(Arc::new(
                    nanos.unary::<_, TimestampMicrosecondType>(|it| it.div_euclid(1000)).with_data_type(target.clone()),
                ));
            }
            (ArrowType::Int64, ArrowType::Decimal128(..)) => {
                let unscaled = array.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from);
                return Ok(Arc::new(unscaled.with_data_type(target.clone())));
            }
            (ArrowType::Date32, _) if !self.is_proleptic => return Rebase::FromHybrid.dates(array),
            _ => return cast(array, target),
        };
        let micros: ArrayRef = Arc::new(micros.with_data_type(target.clone()));
        if self.is_proleptic { Ok(micros) } else { Rebase::FromHybrid.instants(&micros, zone) }
    }

    fn instants(&self, nanos: &ArrayRef) -> Result<arrow::array::TimestampMicrosecondArray> {
        let shift = epoch_in(&self.writer) - EPOCH_MICROS;
        let old_shift = standard_offset(&self.writer) - standard_offset(&self.machine);
        let is_same_zone = self.writer.name() == self.machine.name() || self.writer == self.machine;
        // A second is taken from a time before 1970 that has milliseconds. The library judged that by UTC.
        let borrowed =
            |micros: i64| if micros < 0 && micros.rem_euclid(SECOND_MICROS) >= 1000 { SECOND_MICROS } else { 0 };
        nanos.as_primitive::<Decimal128Type>().try_unary(|nanos| {
            let micros = i64::try_from(nanos.div_euclid(1000)).map_err(invalid)?;
            let stored = micros.saturating_add(borrowed(micros) + shift);
            Ok(match stored.saturating_sub(borrowed(stored)) {
                instant if is_same_zone => instant,
                instant if instant < FIRST_AGREED_MICROS && !self.is_proleptic => instant.saturating_add(old_shift),
                instant => self.machine.to_utc(self.writer.to_local(instant)),
            })
        })
    }
}
