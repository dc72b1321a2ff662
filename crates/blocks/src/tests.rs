use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use firesteel_expr::{Column, Expr, Kernel, SortKey, XorShift};
use firesteel_logical::{Logical, Named, Node};
use firesteel_operators::{Evictor, Runtime, RuntimeOptions};
use firesteel_types::arrow::value_at;
use firesteel_types::{DataType, Field, Value};
use futures::TryStreamExt;
use futures::executor::block_on;

use crate::{BlockStore, Dataset, StorageLevel};

const ROWS: usize = 20_000;
const PARTITIONS: usize = 5;

fn store(memory: usize) -> Arc<BlockStore> {
    BlockStore::new(&Runtime::new(RuntimeOptions { cores: Some(2), memory: Some(memory), spill_folder: None }).unwrap())
}

/// Numbers and their labels, counting the rows that it computes.
fn labelled(computed: &Arc<AtomicUsize>) -> Logical {
    let (column, computed) = (Column::fresh(DataType::Long, false), computed.clone());
    let label = Kernel::values(DataType::String, move |row| {
        computed.fetch_add(1, Relaxed);
        Ok(row[0]
            .as_int()
            .filter(|id| id % 11 != 0)
            .map_or(Value::Null, |id| Value::String(format!("a label numbered {}", id % 300).into())))
    });
    let label = Named::fresh(Expr::strict("label", (), vec![column.expr()], DataType::String, label));
    Logical::new(Node::Range { start: 0, end: ROWS as i64, step: 1, partitions: Some(PARTITIONS), column }, Vec::new())
        .extend(vec![label])
}

fn fields_of(plan: &Logical) -> Vec<Field> {
    plan.columns().iter().map(|column| Field::new("c", column.data_type.clone(), true)).collect()
}

fn scan(dataset: &Arc<Dataset>) -> Logical {
    let source = dataset.source();
    let fields = source.fields().iter().map(|field| Column::fresh(field.data_type.clone(), true)).enumerate().collect();
    Logical::new(Node::Scan { source, fields }, Vec::new())
}

fn rows(plan: &Logical, store: &BlockStore) -> Vec<[Value; 2]> {
    let batches: Vec<_> = block_on(store.runtime.execute(plan).unwrap().try_collect()).unwrap();
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(|row| [0, 1].map(|column| value_at(batch.column(column), row))))
        .collect()
}

#[test]
fn any_order_of_events_gives_the_uncached_answer() {
    for seed in 0..20 {
        let (random, store) = (&mut XorShift::new(seed), store([200_000, 1 << 30][seed as usize % 2]));
        let narrow = labelled(&Arc::default());
        let keys = vec![SortKey { expr: narrow.columns()[1].expr(), descending: true, nulls_first: true }];
        let plans = [narrow.clone(), narrow.under(Node::Sort { keys, global: true })];
        let (expected, mut datasets) = (plans.clone().map(|plan| rows(&plan, &store)), Vec::new());
        for _ in 0..40 {
            let (event, choice) = (random.next_below(7), random.next_below(1000) as usize);
            if event == 0 || datasets.is_empty() {
                let level = ["MEMORY_ONLY", "MEMORY_ONLY_SER", "MEMORY_AND_DISK", "DISK_ONLY", "OFF_HEAP"][choice % 5]
                    .parse()
                    .unwrap();
                datasets.push((choice % 2, store.persist(plans[choice % 2].clone(), fields_of(&plans[0]), level)));
            }
            let (plan, dataset) = &datasets[choice % datasets.len()];
            match event {
                1 => store.evict(choice * 100),
                2 => dataset.damage(choice).unwrap(),
                3 => dataset.release(),
                _ => assert!(rows(&scan(dataset), &store) == expected[*plan], "seed {seed}"),
            }
            assert!(store.bytes() <= store.runtime.budget().limit());
        }
    }
}

#[test]
fn racing_queries_compute_each_partition_once_and_a_damaged_one_alone_again() {
    let (store, computed) = (store(1 << 30), Arc::default());
    let plan = labelled(&computed);
    let dataset = store.persist(plan.clone(), fields_of(&plan), "DISK_ONLY".parse().unwrap());
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| assert_eq!(rows(&scan(&dataset), &store).len(), ROWS)))
    });
    assert_eq!(computed.load(Relaxed), ROWS);
    dataset.damage(2).unwrap();
    rows(&scan(&dataset), &store);
    assert_eq!(computed.load(Relaxed), ROWS + ROWS / PARTITIONS);
}

#[test]
fn a_dataset_that_does_not_fit_is_read_whole_and_freed_when_dropped() {
    let (store, computed) = (store(1 << 30), Arc::default());
    let plan = labelled(&computed);
    let whole = store.persist(plan.clone(), fields_of(&plan), StorageLevel::default());
    rows(&scan(&whole), &store);
    let store = self::store(whole.usage().memory_bytes);
    let dataset = store.persist(plan.clone(), fields_of(&plan), "MEMORY_ONLY".parse().unwrap());
    rows(&scan(&dataset), &store);
    let usage = dataset.usage();
    assert!(usage.memory_bytes <= whole.usage().memory_bytes && usage.blocks_on_disk == 0);
    assert_eq!(rows(&scan(&dataset), &store), rows(&plan, &store));
    drop(dataset);
    assert_eq!(store.bytes(), 0);
}
