//! HyperLogLog sketches in the format of Apache DataSketches, so that Spark and Firesteel read each other's.

use arrow::array::BinaryViewArray;
use arrow::datatypes::Int64Type;
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};
use firesteel_expr::aggregate;
use firesteel_expr::prelude::*;

use crate::binding::{bound, flag};
use crate::{Accumulator, Aggregate, Groups};

const DEFAULT_BITS: u8 = 12;

pub(crate) fn definitions() -> Vec<Definition> {
    let (bits, strict) = (Literal::from(i32::from(DEFAULT_BITS)), || [Literal::from(false)]);
    vec![
        aggregate("hll_sketch_agg")
            .doc("A HyperLogLog sketch of the values, with 2 to the given power of buckets.")
            .takes([ANY, ANY])
            .defaults([bits])
            .bind(of_values),
        aggregate("hll_union_agg")
            .doc("The union of the sketches, which may differ in size only if that is allowed.")
            .takes([BINARY, BOOLEAN])
            .exact()
            .defaults(strict())
            .bind(|call| sketches(&call, Input::Sketches { may_differ: flag(&call, 1)? })),
        scalar("hll_union")
            .doc("The union of two sketches, which may differ in size only if that is allowed.")
            .takes([BINARY, BINARY, BOOLEAN])
            .exact()
            .defaults(strict())
            .returns(BINARY)
            .kernel(writer!(|out: &mut Vec<u8>, a: &[u8], b: &[u8], may_differ: bool| {
                let mut union = None;
                [a, b].into_iter().try_for_each(|sketch| unite(&mut union, sketch, may_differ))?;
                out.extend(union.iter().flat_map(bytes_of));
            })),
        scalar("hll_sketch_estimate")
            .doc("An estimate of the number of different values in a sketch.")
            .takes([BINARY])
            .exact()
            .returns(LONG)
            .kernel(kernel!(|sketch: &[u8]| read(sketch)?.estimate().round() as i64)),
    ]
}

fn of_values(mut call: Call) -> Result<Expr> {
    match call.type_of(0) {
        DataType::Int | DataType::Long => call.cast_argument(0, &DataType::Long)?,
        DataType::String | DataType::Binary => call.cast_argument(0, &DataType::Binary)?,
        _ => return Err(call.wrong_type(0, "INT, BIGINT, STRING or BINARY")),
    }
    if *call.type_of(1) != DataType::Int {
        return Err(call.wrong_type(1, "INT"));
    } else if !call.args[1].is_foldable() {
        bail!(Runtime, "HLL_K_MUST_BE_CONSTANT", "The size of a sketch must be a constant.");
    }
    match call.constant(1)?.as_int() {
        Some(bits @ 4..=21) => sketches(&call, Input::Values { bits: bits as u8 }),
        _ => bail!(Runtime, "HLL_INVALID_LG_K", "The size of a sketch is a power from 4 to 21."),
    }
}

fn sketches(call: &Call, input: Input) -> Result<Expr> {
    let start = move || Sketches { input, groups: Vec::new(), bytes: 0 };
    Ok(bound(call, call.args[..1].to_vec(), DataType::Binary, Aggregate::new(start))?.with_nullable(false))
}

fn read(bytes: &[u8]) -> Result<HllSketch> {
    HllSketch::deserialize(bytes)
        .map_err(|_| error!(Runtime, "HLL_INVALID_INPUT_SKETCH_BUFFER", "These bytes are not a HyperLogLog sketch."))
}

fn empty(bits: u8) -> Result<HllUnion> {
    HllUnion::new(bits).map_err(|cause| internal!("{cause}"))
}

fn bytes_of(union: &HllUnion) -> Vec<u8> {
    union.serialize(HllType::Hll8)
}

fn unite(union: &mut Option<HllUnion>, sketch: &[u8], may_differ: bool) -> Result<()> {
    let sketch = read(sketch)?;
    let union = match union {
        Some(union) => union,
        None => union.insert(empty(sketch.lg_config_k())?),
    };
    let (ours, theirs) = (union.lg_config_k(), sketch.lg_config_k());
    if ours != theirs && !may_differ {
        bail!(Runtime, "HLL_UNION_DIFFERENT_LG_K", "The sketches have the sizes {ours} and {theirs}. Allow that.");
    } else if theirs < ours {
        let larger = std::mem::replace(union, empty(theirs)?);
        union.update(&larger.to_sketch(HllType::Hll8));
    }
    union.update(&sketch);
    Ok(())
}

#[derive(Clone, Copy)]
enum Input {
    Values { bits: u8 },
    Sketches { may_differ: bool },
}

struct Sketches {
    input: Input,
    groups: Vec<Option<HllUnion>>,
    /// What they hold beyond their own size.
    bytes: usize,
}

impl Sketches {
    fn change(&mut self, group: u32, change: impl FnOnce(&mut Option<HllUnion>) -> Result<()>) -> Result<()> {
        let (union, size) = (&mut self.groups[group as usize], HllUnion::estimated_size);
        self.bytes -= union.as_ref().map_or(0, size);
        let outcome = change(union);
        self.bytes += union.as_ref().map_or(0, size);
        outcome
    }

    fn add(&mut self, group: u32, bits: u8, value: impl std::hash::Hash) -> Result<()> {
        self.change(group, |union| {
            if union.is_none() {
                *union = Some(empty(bits)?);
            }
            union.iter_mut().for_each(|union| union.update_value(&value));
            Ok(())
        })
    }
}

impl Accumulator for Sketches {
    fn update(&mut self, args: &[ArrayRef], groups: Groups) -> Result<()> {
        let Input::Values { bits } = self.input else { return self.merge(args, groups) };
        self.groups.resize_with(groups.count, || None);
        if let Some(numbers) = args[0].as_primitive_opt::<Int64Type>() {
            let mut present = groups.ids.iter().zip(numbers).filter_map(|(id, number)| Some((*id, number?)));
            return present.try_for_each(|(id, number)| self.add(id, bits, number));
        }
        // As in DataSketches, an empty string counts for nothing.
        let texts = groups.ids.iter().zip(args[0].as_binary_view()).filter_map(|(id, text)| Some((*id, text?)));
        texts
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(id, it)| self.add(id, bits, raw_bytes::from_slice(it)))
    }

    fn merge(&mut self, state: &[ArrayRef], groups: Groups) -> Result<()> {
        self.groups.resize_with(groups.count, || None);
        let may_differ = matches!(self.input, Input::Sketches { may_differ: true });
        let mut present = groups.ids.iter().zip(state[0].as_binary_view()).filter_map(|(id, it)| Some((*id, it?)));
        present.try_for_each(|(id, sketch)| self.change(id, |union| unite(union, sketch, may_differ)))
    }

    fn state(mut self: Box<Self>, count: usize) -> Result<Vec<ArrayRef>> {
        self.groups.resize_with(count, || None);
        Ok(vec![Arc::new(BinaryViewArray::from_iter(self.groups.iter().map(|union| union.as_ref().map(bytes_of))))])
    }

    fn finish(mut self: Box<Self>, count: usize) -> Result<ArrayRef> {
        let nothing = empty(if let Input::Values { bits } = self.input { bits } else { DEFAULT_BITS })?;
        self.groups.resize_with(count, || None);
        let all = self.groups.iter().map(|union| bytes_of(union.as_ref().unwrap_or(&nothing)));
        Ok(Arc::new(BinaryViewArray::from_iter_values(all)))
    }

    fn bytes(&self) -> usize {
        self.bytes + self.groups.capacity() * size_of::<Option<HllUnion>>()
    }
}
