//! Makes maps and takes them apart.

use std::collections::hash_map::Entry;

use arrow::buffer::OffsetBuffer;
use firesteel_expr::kernel::{Keys, Lists, field_of, normalize};
use firesteel_expr::prelude::*;
use firesteel_expr::text::{Style, value_to_string};
use firesteel_expr::{Widening, common_type};
use firesteel_types::arrow::{struct_array, value_at};
use foldhash::HashMap;

use crate::arrays::{chain, interleave};
use crate::picks::{Choice, join, pool};
use crate::{element_of, entry_of};

/// Builds maps from entries whose keys may be null or may repeat.
#[derive(Clone)]
pub(crate) struct MapMaker {
    key: DataType,
    last_wins: bool,
    zone: Zone,
}

impl MapMaker {
    pub fn new(call: &Call, key: &DataType) -> Result<Self> {
        if key.contains(&|part| matches!(part, DataType::Map(..) | DataType::Variant)) {
            return Err(call.mismatch("INVALID_MAP_KEY_TYPE"));
        }
        let policy = call.settings.get("spark.sql.mapKeyDedupPolicy").unwrap_or_default();
        Ok(Self {
            key: key.clone(),
            last_wins: policy.eq_ignore_ascii_case("LAST_WIN"),
            zone: call.settings.zone.clone(),
        })
    }

    pub fn make(&self, entries: &Lists) -> Result<ArrayRef> {
        if entries.items.logical_null_count() > 0 {
            bail!(Runtime, "NULL_MAP_KEY", "A map's key cannot be NULL.");
        }
        let entries = &Lists { items: normalize(&entries.items)?, ..entries.clone() };
        let (keys, mut places, mut values) = (Keys::of(&entries.items)?, HashMap::default(), Vec::new());
        let choice = Choice::of(entries.rows(), entries.nulls.clone(), |row, picks| {
            if places.capacity() > 256 {
                places = HashMap::default()
            } else {
                places.clear()
            }
            for at in entries.range(row) {
                match places.entry(keys.at(at)) {
                    Entry::Vacant(place) => {
                        place.insert(values.len());
                        picks.push(at);
                        values.push(at as u32);
                    }
                    Entry::Occupied(place) if self.last_wins => values[*place.get()] = at as u32,
                    Entry::Occupied(_) => return Err(self.repeated(&value_at(&entries.items, at))),
                }
            }
            Ok(())
        })?;
        if values.len() == entries.items.len() {
            return entries.with_entries(entries.items.clone(), entries.values.clone());
        }
        let values = arrow::compute::take(&entries.values, &arrow::array::UInt32Array::from(values), None)?;
        firesteel_types::arrow::map_array(choice.offsets.clone(), choice.gather(&entries.items)?, values, choice.nulls)
    }

    fn repeated(&self, key: &Value) -> Error {
        let key = value_to_string(key, &self.key, Style::Pretty, &self.zone).unwrap_or_default();
        let advice = "Set spark.sql.mapKeyDedupPolicy to LAST_WIN to keep the last";
        error!(Runtime, "DUPLICATED_MAP_KEY", "The key {key} occurs twice in one map. {advice}.")
    }
}

pub(crate) fn entries_type(key: DataType, value: DataType, nulls: bool) -> DataType {
    DataType::array(DataType::structure([Field::new("key", key, false), Field::new("value", value, nulls)]), false)
}

fn part(
    name: &'static str,
    result: fn(DataType, DataType, bool) -> DataType,
    items: fn(&Lists) -> Result<ArrayRef>,
) -> Definition {
    scalar(name).takes([MAP]).bind(move |call| {
        let (key, value, nulls) = entry_of(&call, 0);
        let kernel = Kernel::unary(move |array| Lists::of(array).and_then(|maps| maps.with_elements(items(&maps)?)));
        Ok(call.strict(result(key, value, nulls), kernel))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    let pairs = |maps: &Lists| struct_array(vec![maps.items.clone(), maps.values.clone()], None, maps.items.len());
    vec![
        scalar("map").doc("A map from keys and values in turn.").bind(make_map),
        part("map_keys", |key, _, _| DataType::array(key, true), |maps| Ok(maps.items.clone())).doc("A map's keys."),
        part("map_values", |_, value, _| DataType::array(value, true), |maps| Ok(maps.values.clone()))
            .doc("A map's values."),
        part("map_entries", entries_type, pairs).doc("A map's entries, as structs."),
        scalar("map_from_arrays")
            .doc("A map from an array of keys and one of values.")
            .takes([ARRAY, ARRAY])
            .bind(from_arrays),
        scalar("map_from_entries")
            .doc("A map from an array of structs of a key and a value.")
            .takes([ARRAY])
            .bind(from_entries),
        scalar("map_concat").doc("The entries of all the maps.").bind(concatenate),
        scalar("map_contains_key").doc("Whether a map has a key.").takes([MAP, ANY]).bind(|call| {
            if *call.type_of(1) != DataType::Null
                && common_type(&entry_of(&call, 0).0, call.type_of(1), Widening::Decimals, call.settings).is_none()
            {
                return Err(call.mismatch("MAP_FUNCTION_DIFF_TYPES"));
            }
            call.invoke("array_contains", vec![call.invoke("map_keys", call.args[..1].to_vec())?, call.args[1].clone()])
        }),
    ]
}

fn make_map(mut call: Call) -> Result<Expr> {
    let count = call.args.len();
    if !count.is_multiple_of(2) {
        bail!(Analysis, "WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`map` takes keys and values in pairs.");
    }
    let key = call.unify((0..count).step_by(2)).map_err(|_| call.mismatch("CREATE_MAP_KEY_DIFF_TYPES"))?;
    let value = call.unify((1..count).step_by(2)).map_err(|_| call.mismatch("CREATE_MAP_VALUE_DIFF_TYPES"))?;
    let maker = MapMaker::new(&call, &key)?;
    let kernel = Kernel::rows(move |arguments| {
        let side = |first| {
            interleave(&arguments.vectors.iter().skip(first).step_by(2).cloned().collect::<Vec<_>>(), arguments.rows)
        };
        let offsets = OffsetBuffer::from_repeated_length(count / 2, arguments.rows);
        maker.make(&Lists { offsets, nulls: None, items: side(0)?, values: side(1)? })
    });
    Ok(call.lenient(DataType::map(key, value, call.args.iter().skip(1).step_by(2).any(Expr::nullable)), false, kernel))
}

fn from_arrays(call: Call) -> Result<Expr> {
    let ((key, _), (value, nulls)) = (element_of(&call, 0), element_of(&call, 1));
    let maker = MapMaker::new(&call, &key)?;
    let kernel = Kernel::rows(move |arguments| {
        let nulls = arguments.nulls();
        let side = |at| Lists::of(&firesteel_expr::kernel::with_nulls(&arguments.array(at)?, nulls.as_ref())?);
        let (keys, values) = (side(0)?, side(1)?);
        if keys.offsets != values.offsets {
            bail!(Runtime, "_LEGACY_ERROR_TEMP_2128", "A map needs as many keys as values.");
        }
        maker.make(&Lists { values: values.items, ..keys })
    });
    Ok(call.strict(DataType::map(key, value, nulls), kernel))
}

fn from_entries(call: Call) -> Result<Expr> {
    let (entry, nulls) = element_of(&call, 0);
    let fields = if let DataType::Struct(fields) = &entry { &fields[..] } else { &[] };
    let [key, value] = fields else { return Err(call.wrong_type(0, "an ARRAY of STRUCT with two fields")) };
    let maker = MapMaker::new(&call, &key.data_type)?;
    let kernel = Kernel::unary(move |array| {
        let lists = Lists::of(array)?;
        let complete = (0..lists.rows()).map(|row| lists.range(row).all(|at| lists.items.is_valid(at))).collect();
        let lists = Lists::of(&firesteel_expr::kernel::with_nulls(array, Some(&complete))?)?;
        let entries = lists.items.as_struct();
        maker.make(&Lists { items: field_of(entries, 0)?, values: field_of(entries, 1)?, ..lists.clone() })
    });
    let result = DataType::map(key.data_type.clone(), value.data_type.clone(), value.nullable);
    Ok(call.strict(result, kernel).with_nullable(nulls || call.any_nullable()))
}

fn concatenate(mut call: Call) -> Result<Expr> {
    if call.args.is_empty() {
        return Ok(Expr::literal(Literal::new(
            Value::Map(Vec::new()),
            DataType::map(DataType::String, DataType::String, false),
        )));
    }
    if !call.args.iter().all(|arg| MAP.accepts(arg.data_type())) {
        return Err(call.mismatch("MAP_CONCAT_DIFF_TYPES"));
    }
    let result = call.unify(0..call.args.len())?;
    let maker = MapMaker::new(&call, &entry_of(&call, 0).0)?;
    let kernel = Kernel::rows(move |arguments| {
        let (operands, keys) = pool(arguments.vectors)?;
        let (choice, values) =
            (chain(&operands, arguments)?, join(operands.iter().map(|operand| &operand.lists.values))?);
        maker.make(&Lists {
            items: choice.gather(&keys)?,
            values: choice.gather(&values)?,
            offsets: choice.offsets,
            nulls: choice.nulls,
        })
    });
    Ok(call.strict(result, kernel))
}
