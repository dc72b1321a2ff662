//! A store against a plain map, through saves, lost attempts, reloads and spilling.

use std::collections::BTreeMap;
use std::sync::Arc;

use firesteel_operators::{Runtime, RuntimeOptions};
use firesteel_storage::Location;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::{NEVER, Store, release};

type Model = BTreeMap<Vec<u8>, (Vec<u8>, i64)>;

fn runtime(memory: usize) -> Arc<Runtime> {
    Runtime::new(RuntimeOptions { cores: Some(1), memory: Some(memory), ..Default::default() }).unwrap()
}

fn change(store: &mut Store, model: &mut Model, batch: i64, random: &mut StdRng) {
    for _ in 0..random.random_range(0..1500) {
        let key = random.random_range(0..8000_u32).to_le_bytes().to_vec();
        let found = store.get(&key).unwrap().map(|record| (record.value.to_vec(), record.expiry));
        assert_eq!(found.as_ref(), model.get(&key));
        if random.random_ratio(1, 10) {
            store.remove(&key).unwrap();
            model.remove(&key);
        } else {
            let value = vec![random.random(); random.random_range(0..400)];
            let expiry = if random.random() { NEVER } else { batch + random.random_range(0..20) };
            store.put(&key, &value, expiry).unwrap();
            model.insert(key, (value, expiry));
        }
    }
    while let Some(record) = store.take_expired(batch).unwrap() {
        assert_eq!(model.remove(record.key), Some((record.value.to_vec(), record.expiry)));
        assert!(record.expiry <= batch);
    }
    assert!(model.values().all(|(_, expiry)| *expiry > batch));
}

#[test]
fn a_store_is_a_map_whatever_happens_between_versions() {
    for memory in [1 << 30, 1 << 20] {
        let (temporary, runtime) = (tempfile::tempdir().unwrap(), runtime(memory));
        let folder = Location::local(temporary.path()).unwrap();
        let (mut model, mut name, mut random) = (Model::new(), None::<String>, StdRng::seed_from_u64(7));
        for batch in 0..150 {
            if random.random_ratio(1, 8) {
                let mut lost = Store::open(&folder, name.as_deref(), &runtime).unwrap();
                change(&mut lost, &mut model.clone(), batch, &mut random);
                lost.save(batch as u64).unwrap();
            }
            let mut store = Store::open(&folder, name.as_deref(), &runtime).unwrap();
            change(&mut store, &mut model, batch, &mut random);
            let (mut all, mut found) = (store.all(), Model::new());
            while let Some(record) = store.next(&mut all).unwrap() {
                assert!(found.insert(record.key.to_vec(), (record.value.to_vec(), record.expiry)).is_none());
            }
            assert!(found == model);
            let saved = store.save(batch as u64).unwrap();
            assert_eq!(saved.keys, model.len());
            assert!(saved.memory_bytes < memory + (1 << 20));
            name = saved.name;
        }
        assert!(folder.list().unwrap().len() < 48);
        release(&folder);
        assert_eq!(runtime.budget().working(), 0);
    }
}

#[test]
fn a_damaged_file_is_refused() {
    let (temporary, runtime) = (tempfile::tempdir().unwrap(), runtime(1 << 30));
    let folder = Location::local(temporary.path()).unwrap();
    let mut store = Store::open(&folder, None, &runtime).unwrap();
    store.put(b"key", b"value", NEVER).unwrap();
    let name = store.save(0).unwrap().name.unwrap();
    release(&folder);
    let whole = std::fs::read(temporary.path().join(&name)).unwrap();
    for place in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[place] ^= 1;
        for bytes in [&flipped[..], &whole[..place]] {
            std::fs::write(temporary.path().join(&name), bytes).unwrap();
            let failure = Store::open(&folder, Some(&name), &runtime).err().unwrap();
            assert_eq!(failure.condition(), "CANNOT_LOAD_STATE_STORE.CANNOT_READ_CHECKPOINT");
        }
    }
}
