//! Frequent itemsets and association rules, by parallel FP-growth (Li and others, 2008).
//!
//! Frequent items are numbered from the most frequent. Each partition owns some numbers, gets every basket up to its
//! last item that the partition owns, and mines the itemsets whose rarest item is its own.

use arrow::buffer::OffsetBuffer;
use firesteel_expr::kernel::{Lists, natives};
use firesteel_ml::prelude::*;
use firesteel_types::Field;
use firesteel_types::arrow::{array_of, batch_of, list_array, schema_of, value_at};
use foldhash::{HashMap, HashSet};

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["fpm.FPGrowth", "fpm.FPGrowthModel"],
    r#"{"minSupport": 0.3, "minConfidence": 0.8, "itemsCol": "items"}"#,
    fit,
    load,
)];

/// The model is held in memory, and their number can grow exponentially.
const MOST_ITEMSETS: usize = 10_000_000;

struct Patterns {
    /// Of an itemset.
    list_type: DataType,
    /// Each with its rarest item first, and with how many baskets hold it.
    itemsets: Vec<(Vec<Value>, i64)>,
    baskets: i64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Projecting {
    numbers: HashMap<Value, i32>,
    groups: i32,
}

impl Step for Projecting {
    type State = ();

    fn types(&self) -> Vec<DataType> {
        vec![DataType::Int, DataType::array(DataType::Int, false)]
    }

    fn next(&self, (): &mut (), batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        let Some(baskets) = batch.map(|batch| Lists::of(batch.column(0))).transpose()? else { return Ok(Vec::new()) };
        let (mut groups, mut lengths, mut items) = (Vec::new(), Vec::new(), Vec::new());
        for row in 0..baskets.rows() {
            let frequent = baskets.range(row).filter_map(|at| self.numbers.get(&value_at(&baskets.items, at)).copied());
            let (basket, first) = (frequent.sorted_unstable().collect_vec(), groups.len());
            for (last, group) in basket.iter().map(|item| item % self.groups).enumerate().rev() {
                if !groups[first..].contains(&group) {
                    groups.push(group);
                    lengths.push(last + 1);
                    items.extend(&basket[..=last]);
                }
            }
        }
        let (rows, lists) =
            (groups.len(), list_array(OffsetBuffer::from_lengths(lengths), primitives::<i32>(items, None), None)?);
        Ok(vec![batch_of(&schema_of(&self.types()), vec![primitives(groups, None), lists], rows)?])
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Mining {
    groups: i32,
    least: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Mined {
    /// For each group, how often each basket came.
    #[serde(skip)]
    baskets: HashMap<i32, HashMap<Vec<i32>, i64>>,
    itemsets: Vec<(Vec<i32>, i64)>,
}

fn expect_few(itemsets: usize) -> Result<()> {
    if itemsets > MOST_ITEMSETS {
        Err(bad_input!("Over {MOST_ITEMSETS} itemsets are frequent. Raise `minSupport`."))
    } else {
        Ok(())
    }
}

impl Mining {
    /// Extends `suffix` by each frequent item of the baskets that hold it. Equal baskets are merged, as in an FP-tree.
    fn mine(
        &self,
        baskets: HashMap<Vec<i32>, i64>,
        suffix: &mut Vec<i32>,
        group: Option<i32>,
        found: &mut Vec<(Vec<i32>, i64)>,
    ) -> Result<()> {
        let mut holders = std::collections::BTreeMap::<i32, (i64, Vec<(&[i32], i64)>)>::new();
        for (basket, count) in &baskets {
            for (place, item) in basket.iter().enumerate() {
                let (total, before) = holders.entry(*item).or_default();
                *total += count;
                before.push((&basket[..place], *count));
            }
        }
        holders.retain(|_, (total, _)| *total >= self.least);
        for (item, (total, before)) in
            holders.iter().filter(|(item, _)| group.is_none_or(|group| *item % self.groups == group))
        {
            suffix.push(*item);
            found.push((suffix.clone(), *total));
            // Every subset of a frequent itemset is frequent too.
            expect_few(found.len().max(1 << suffix.len()))?;
            let mut rest = HashMap::<Vec<i32>, i64>::default();
            for (items, count) in before {
                *rest.entry(items.iter().copied().filter(|item| holders.contains_key(item)).collect()).or_default() +=
                    count;
            }
            self.mine(rest, suffix, None, found)?;
            suffix.pop();
        }
        Ok(())
    }
}

impl Pass for Mining {
    type Sum = Mined;

    fn start(&self, _: usize) -> Mined {
        Mined::default()
    }

    fn add(&self, mined: &mut Mined, batch: &RecordBatch) -> Result<()> {
        let baskets = Lists::of(batch.column(1))?;
        for (row, group) in natives::<i32>(batch.column(0))?.iter().enumerate() {
            let basket = natives::<i32>(&baskets.items)?[baskets.range(row)].to_vec();
            *mined.baskets.entry(*group).or_default().entry(basket).or_default() += 1;
        }
        Ok(())
    }

    fn end(&self, Mined { baskets, itemsets }: &mut Mined) -> Result<()> {
        baskets.drain().try_for_each(|(group, baskets)| self.mine(baskets, &mut Vec::new(), Some(group), itemsets))
    }

    fn merge(&self, mined: &mut Mined, more: Mined) -> Result<()> {
        mined.itemsets.extend(more.itemsets);
        expect_few(mined.itemsets.len())
    }
}

fn items(data: &Data, params: &Params) -> Result<(Expr, Field)> {
    data.column_that(&params.text("itemsCol")?, "an array", |found| matches!(found, DataType::Array(..)))
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (column, field) = items(data, params)?;
    let data = data.select([column.alias("items")])?.query("SELECT * FROM t WHERE items IS NOT NULL")?.kept()?;
    let (baskets, repeating): (i64, i64) =
        data.query("SELECT count(*), count_if(size(array_distinct(items)) < size(items)) FROM t")?.only()?;
    if repeating > 0 {
        return Err(bad_input!("The items of a basket must differ from each other. `array_distinct` makes them so."));
    }
    let least = ((params.number("minSupport")? * baskets as f64).ceil() as i64).max(1);
    let counts = format!(
        "SELECT item FROM t LATERAL VIEW explode(items) AS item
         GROUP BY 1 HAVING count(*) >= {least} ORDER BY count(*) DESC, 1"
    );
    let frequent = data.query(&counts)?.collect::<(Value,)>()?.into_iter().map(|(item,)| item).collect_vec();
    let groups = params.optional("numPartitions")?.unwrap_or(4 * data.host.parallelism() as i32);
    let projected = data.map(Projecting { numbers: frequent.iter().cloned().zip(0..).collect(), groups })?;
    let found = projected.dealt_by(Expr::column("_0"), groups as usize)?.sum(Mining { groups, least })?.itemsets;
    let named = |(numbers, count): (Vec<i32>, i64)| {
        (numbers.into_iter().map(|it| frequent[it as usize].clone()).collect(), count)
    };
    Ok(Fit::of(Patterns {
        list_type: field.data_type,
        itemsets: found.into_iter().sorted().map(named).collect(),
        baskets,
    }))
}

fn load(folder: &Folder) -> Result<Arc<dyn Model>> {
    let table = folder.table("data", None)?.query("SELECT items, freq FROM t")?;
    let (list_type, baskets) = (table.fields[0].data_type.clone(), folder.count("numTrainingRecords")? as i64);
    Ok(Arc::new(Patterns { list_type, itemsets: table.collect()?, baskets }))
}

struct Rule {
    antecedent: Vec<Value>,
    consequent: Value,
    /// The confidence, the lift and the support.
    measures: [f64; 3],
}

/// From a basket to what the rules that it meets would add to it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Rules {
    list_type: DataType,
    /// By the first item of the antecedent: the rule's number, the rest of that, and the consequent.
    rules: SteadyMap<Value, Vec<(usize, Vec<Value>, Value)>>,
}

impl Transform for Rules {
    fn result(&self) -> DataType {
        self.list_type.clone()
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let predict = |row| {
            let basket = value_at(&columns[0], row);
            let basket: HashSet<&Value> = basket.as_items().unwrap_or_default().iter().collect();
            let rules = basket.iter().filter_map(|item| self.rules.get(*item)).flatten();
            let met = rules
                .filter(|(_, rest, added)| !basket.contains(added) && rest.iter().all(|item| basket.contains(item)));
            Value::Array(met.sorted_by_key(|rule| rule.0).map(|rule| &rule.2).unique().cloned().collect())
        };
        array_of(&(0..columns[0].len()).map(predict).collect_vec(), &self.list_type)
    }
}

impl Patterns {
    fn rules(&self, params: &Params) -> Result<Vec<Rule>> {
        let counts: HashMap<&[Value], f64> =
            self.itemsets.iter().map(|(items, count)| (&items[..], *count as f64)).collect();
        let (least, baskets) = (params.number("minConfidence")?, self.baskets as f64);
        let rule = |(items, count): &(Vec<Value>, i64), place: usize| {
            let antecedent = [&items[..place], &items[place + 1..]].concat();
            let confidence =
                Some(*count as f64 / counts.get(&antecedent[..])?).filter(|confidence| *confidence >= least)?;
            let measures =
                [confidence, confidence / (counts.get(&items[place..=place])? / baskets), *count as f64 / baskets];
            Some(Rule { antecedent, consequent: items[place].clone(), measures })
        };
        Ok(self
            .itemsets
            .iter()
            .flat_map(|itemset| (0..itemset.0.len()).filter_map(move |place| rule(itemset, place)))
            .collect())
    }

    fn table(&self, host: &Arc<dyn Host>) -> Result<Data> {
        let fields = vec![Field::new("items", self.list_type.clone(), false), i64::field("freq")];
        Data::of_values(host, fields, &self.itemsets.iter().map(Typed::to_value).collect_vec())
    }
}

impl Model for Patterns {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let mut rules = Rules { list_type: self.list_type.as_nullable(), rules: SteadyMap::default() };
        for (number, Rule { mut antecedent, consequent, .. }) in self.rules(params)?.into_iter().enumerate() {
            rules.rules.entry(antecedent.remove(0)).or_default().push((number, antecedent, consequent));
        }
        let baskets = items(data, params)?.0.cast(rules.result());
        data.with(params.text("predictionCol")?, rules.of([baskets])?, Attributes::Unknown)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "freqItemsets" => self.table(ask.host).map(Answer::Data),
            "associationRules" => {
                let lists = ["antecedent", "consequent"].map(|name| Field::new(name, self.list_type.clone(), false));
                let fields = lists.into_iter().chain([
                    f64::field("confidence"),
                    Option::<f64>::field("lift"),
                    f64::field("support"),
                ]);
                let row = |rule: Rule| {
                    let lists = [Value::Array(rule.antecedent), Value::Array(vec![rule.consequent])];
                    Value::Struct(lists.into_iter().chain(rule.measures.map(Value::Float)).collect())
                };
                Ok(Data::of_values(
                    ask.host,
                    fields.collect(),
                    &self.rules(ask.params)?.into_iter().map(row).collect_vec(),
                )?
                .into())
            }
            _ => Err(ask.unknown()),
        }
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("numTrainingRecords={}", self.baskets))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.note("numTrainingRecords", self.baskets);
        folder.write_table("data", &self.table(&folder.host)?)
    }
}
