//! Aggregates that keep all of a group's rows, and compute from them at the end.

use std::ops::Range;

use arrow::array::BooleanArray;
use arrow::compute::filter;
use firesteel_expr::prelude::*;
use firesteel_types::arrow::array_of;

use crate::{Accumulator, Aggregate, Groups, Lists};

/// Is given a list for each group in each of the arguments.
type Finish = Arc<dyn Fn(Vec<ArrayRef>) -> Result<ArrayRef> + Send + Sync>;

/// Rows in which the argument `required` is null are dropped.
pub(crate) fn gathering(
    args: &[Expr],
    required: Option<usize>,
    finish: impl Fn(Vec<ArrayRef>) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Aggregate {
    let (types, finish): (Vec<_>, Finish) =
        (args.iter().map(|arg| arg.data_type().to_arrow()).collect(), Arc::new(finish));
    Aggregate::new(move || Gather { lists: types.iter().map(Lists::new).collect(), required, finish: finish.clone() })
}

/// A finish that goes group by group. `prepare` sees all groups' rows, and gives what makes a value of some of them.
pub(crate) fn each_group<F: FnMut(Range<usize>) -> Result<Value>>(
    result: &DataType,
    prepare: impl Fn(Vec<ArrayRef>) -> Result<F> + Send + Sync + 'static,
) -> impl Fn(Vec<ArrayRef>) -> Result<ArrayRef> + Send + Sync + 'static {
    let result = result.clone();
    move |lists| {
        let compute = prepare(lists.iter().map(|list| list.as_list::<i32>().values().clone()).collect())?;
        let groups = lists[0].as_list::<i32>().offsets().windows(2).map(|ends| ends[0] as usize..ends[1] as usize);
        array_of(&groups.map(compute).collect::<Result<Vec<_>>>()?, &result)
    }
}

struct Gather {
    lists: Vec<Lists>,
    required: Option<usize>,
    finish: Finish,
}

impl Accumulator for Gather {
    fn update(&mut self, args: &[ArrayRef], groups: Groups) -> Result<()> {
        let mut pairs = self.lists.iter_mut().zip(args);
        let Some(valid) =
            self.required.and_then(|required| args[required].logical_nulls()).filter(|valid| valid.null_count() > 0)
        else {
            return pairs.try_for_each(|(lists, values)| lists.push(values, groups.ids));
        };
        let ids: Vec<u32> = valid.valid_indices().map(|row| groups.ids[row]).collect();
        let kept = BooleanArray::new(valid.into_inner(), None);
        pairs.try_for_each(|(lists, values)| lists.push(&filter(values, &kept)?, &ids))
    }

    fn merge(&mut self, state: &[ArrayRef], groups: Groups) -> Result<()> {
        self.lists.iter_mut().zip(state).try_for_each(|(lists, state)| {
            let (values, ids) = Lists::flatten(state, groups);
            lists.push(&values, &ids)
        })
    }

    fn state(self: Box<Self>, count: usize) -> Result<Vec<ArrayRef>> {
        self.lists.into_iter().map(|lists| lists.finish(count)).collect()
    }

    fn finish(self: Box<Self>, count: usize) -> Result<ArrayRef> {
        let finish = self.finish.clone();
        finish(self.state(count)?)
    }

    fn bytes(&self) -> usize {
        self.lists.iter().map(Lists::bytes).sum()
    }
}
