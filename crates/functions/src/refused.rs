//! Functions that Spark has and Firesteel refuses by name.

use firesteel_expr::prelude::*;

/// Each reason, and the names that it holds for.
pub(crate) const REFUSED: &[(&str, &str)] = &[
    ("calls into a JVM", "java_method reflect try_reflect"),
    ("is geospatial", "st_asbinary st_geogfromwkb st_geomfromwkb st_setsrid st_srid"),
    ("needs timestamps with nanoseconds", "timestamp_nanos unix_nanos"),
    ("needs Protocol Buffers", "from_protobuf to_protobuf"),
    ("tells where a row was read", "input_file_block_length input_file_block_start"),
    (
        "works on a sketch in a binary format",
        "approx_top_k_accumulate approx_top_k_combine approx_top_k_estimate count_min_sketch \
         kll_merge_agg_bigint kll_merge_agg_double \
         kll_merge_agg_float kll_sketch_agg_bigint kll_sketch_agg_double kll_sketch_agg_float \
         kll_sketch_get_n_bigint kll_sketch_get_n_double kll_sketch_get_n_float kll_sketch_get_quantile_bigint \
         kll_sketch_get_quantile_double kll_sketch_get_quantile_float kll_sketch_get_rank_bigint \
         kll_sketch_get_rank_double kll_sketch_get_rank_float kll_sketch_merge_bigint kll_sketch_merge_double \
         kll_sketch_merge_float kll_sketch_to_string_bigint kll_sketch_to_string_double kll_sketch_to_string_float \
         theta_difference theta_intersection theta_intersection_agg theta_sketch_agg theta_sketch_estimate \
         theta_union theta_union_agg tuple_difference_double tuple_difference_integer \
         tuple_difference_theta_double tuple_difference_theta_integer tuple_intersection_agg_double \
         tuple_intersection_agg_integer tuple_intersection_double tuple_intersection_integer \
         tuple_intersection_theta_double tuple_intersection_theta_integer tuple_sketch_agg_double \
         tuple_sketch_agg_integer tuple_sketch_estimate_double tuple_sketch_estimate_integer \
         tuple_sketch_summary_double tuple_sketch_summary_integer tuple_sketch_theta_double \
         tuple_sketch_theta_integer tuple_union_agg_double tuple_union_agg_integer tuple_union_double \
         tuple_union_integer tuple_union_theta_double tuple_union_theta_integer",
    ),
];

pub(crate) fn definitions() -> Vec<Definition> {
    let refuse = |reason: &'static str, name: &'static str| {
        scalar(name).bind(move |_| Err(unsupported!("the function `{name}`, which {reason}")))
    };
    REFUSED.iter().flat_map(|(reason, names)| names.split(' ').map(move |name| refuse(reason, name))).collect()
}
