//! Packs files into partitions as Spark packs them, and cuts each partition further into splits for the cores to share.

use std::cmp::Reverse;
use std::ops::Range;

use firesteel_types::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::files::Files;
use crate::format::{Piece, in_parallel, threads_for};

/// What Spark reckons that opening a file costs, in bytes read.
const OPEN_COST: u64 = 4 << 20;
/// Past so many files, a table whose files can be skipped unopened is planned without their footers.
const MOST_OPENED_LOCAL: usize = 4096;
const MOST_OPENED_REMOTE: usize = 128;
/// Files that are opened all the same, to tell how many rows a byte stands for.
const SAMPLED_SPANS: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Split {
    pub file: usize,
    /// The bytes that Spark would give to one task.
    pub span: Range<u64>,
    /// Without one, it is all of the span's pieces.
    pub piece: Option<Piece>,
}

impl Split {
    pub fn pieces(&self, files: &Files) -> Result<Vec<Piece>> {
        let file = &files.set.files[self.file].entry;
        match &self.piece {
            Some(piece) => Ok(vec![piece.clone()]),
            None => Ok(files.tolerance.excuse(file, files.format.pieces(file, self.span.clone()))?.unwrap_or_default()),
        }
    }

    fn bytes(&self) -> u64 {
        self.span.end - self.span.start
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub splits: Vec<Split>,
    pub groups: Vec<usize>,
    pub rows: usize,
    /// If there are any, each group is a bucket of these fields.
    pub bucket_fields: Vec<usize>,
}

/// The number in a name such as `part-00000-…_00003.c000.parquet`.
fn bucket_of(name: &str) -> Option<usize> {
    name.rsplit('_').take(name.matches('_').count()).find_map(|part| part.split('.').next()?.parse().ok())
}

impl Layout {
    pub fn of(files: &Files) -> Result<Self> {
        let (bucket_fields, partitions) = match buckets(files) {
            Some(bucketed) => bucketed,
            None => (Vec::new(), packed(files)?),
        };
        let (spans, all) = (partitions.iter().flatten().collect_vec(), &files.set.files);
        let threads = threads_for(all.iter().map(|file| &file.entry), files.cores);
        let pieces_of = |spans: &[&Split]| in_parallel(spans, threads, |span| span.pieces(files));
        let rows_of = |pieces: &[Vec<Piece>]| pieces.iter().flatten().map(|piece| piece.rows).sum::<usize>();
        if all.first().is_some_and(|file| {
            let most = if file.entry.location.as_local().is_some() { MOST_OPENED_LOCAL } else { MOST_OPENED_REMOTE };
            all.len() > most && (!file.partition.is_empty() || file.rows.is_some())
        }) {
            let estimate = || {
                let sample = spans.iter().copied().step_by(spans.len().div_ceil(SAMPLED_SPANS).max(1)).collect_vec();
                let bytes = |spans: &[&Split]| spans.iter().map(|span| span.bytes()).sum::<u64>().max(1) as f64;
                (rows_of(&pieces_of(&sample).unwrap_or_default()) as f64 * bytes(&spans) / bytes(&sample)) as usize
            };
            let rows = all.iter().map(|file| file.rows).sum::<Option<usize>>().unwrap_or_else(estimate);
            return Ok(Self {
                rows,
                groups: partitions.iter().map(Vec::len).collect(),
                splits: partitions.concat(),
                bucket_fields,
            });
        }
        let pieces = pieces_of(&spans)?;
        let (mut layout, mut pieces) =
            (Self { rows: rows_of(&pieces), bucket_fields, ..Self::default() }, pieces.into_iter());
        for partition in &partitions {
            let before = layout.splits.len();
            for (span, pieces) in partition.iter().zip(&mut pieces) {
                layout.splits.extend(pieces.into_iter().map(|piece| Split { piece: Some(piece), ..span.clone() }));
            }
            layout.groups.push(layout.splits.len() - before);
        }
        Ok(layout)
    }
}

/// Nothing unless every file is in a bucket.
fn buckets(files: &Files) -> Option<(Vec<usize>, Vec<Vec<Split>>)> {
    let is_off =
        files.settings.get("spark.sql.sources.bucketing.enabled").is_some_and(|it| it.eq_ignore_ascii_case("false"));
    let buckets = files.set.buckets.as_ref().filter(|_| !is_off)?;
    let place = |name: &String| files.stored.iter().position(|field| field.name.eq_ignore_ascii_case(name));
    let mut partitions = vec![Vec::new(); buckets.count];
    for (file, entry) in
        files.set.files.iter().map(|file| &file.entry).enumerate().filter(|(_, entry)| entry.length > 0)
    {
        partitions.get_mut(bucket_of(&entry.location.name())?)?.push(Split {
            file,
            span: 0..entry.length,
            piece: None,
        });
    }
    Some((buckets.columns.iter().map(place).collect::<Option<_>>()?, partitions))
}

fn packed(files: &Files) -> Result<Vec<Vec<Split>>> {
    let entries = files.set.files.iter().map(|file| &file.entry);
    let open_cost = files.settings.bytes("spark.sql.files.openCostInBytes")?.unwrap_or(OPEN_COST);
    let total = entries.clone().map(|file| file.length.saturating_add(open_cost)).fold(0, u64::saturating_add);
    let limit = files.settings.bytes("spark.sql.files.maxPartitionBytes")?.unwrap_or(u64::MAX);
    let most = limit.min(open_cost.max(total / files.parallelism as u64)).max(1);
    let spans = entries.enumerate().flat_map(|(file, entry)| {
        let (step, length) = (if files.format.is_splittable(entry) { most } else { entry.length.max(1) }, entry.length);
        (0..length).step_by(step as usize).map(move |start| Split {
            file,
            span: start..length.min(start + step),
            piece: None,
        })
    });
    let (mut partitions, mut filled) = (Vec::<Vec<Split>>::new(), 0u64);
    for span in spans.sorted_by_key(|span| Reverse(span.bytes())) {
        let bytes = span.bytes();
        match partitions.last_mut() {
            Some(last) if filled.saturating_add(bytes) <= most => last.push(span),
            _ => {
                partitions.push(vec![span]);
                filled = 0;
            }
        }
        filled = filled.saturating_add(bytes).saturating_add(open_cost);
    }
    Ok(partitions)
}
