"""Times each scalar function on a million rows, on Firesteel and on Spark, and checks that their answers agree.

    python bench/functions.py [NAME ...]      (with `pyspark`, Java and `firesteel` at hand)

Prints a Markdown table, slowest first. Each time is the better of two runs over cached columns, and includes hashing
the results, which both engines do alike. Fails if an answer differs, or if Firesteel is the slower.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time

ROWS = 1_000_000
RUNS = 2

COLUMNS = {
    "i": "int(id * 7919 % 100003)",
    "n": "int(id % 9 + 1)",
    "d": "(id * 7919 % 100003 + 1) / 100004",
    "m": "cast(id % 1000003 / 100 AS decimal(12, 2))",
    "s": "concat('Item ', id % 50021, ', north-', id % 97)",
    "digits": "string(id * 31)",
    "day": "date_add(date'2000-01-01', int(id % 9000))",
    "t": "timestamp_seconds(1600000000 + id * 61)",
    "text_time": "string(timestamp_seconds(1600000000 + id * 61))",
    "a": "array(int(id % 7), int(id % 11), int(id % 13), int(id % 5), 3)",
    "words": "array('x', string(id % 100), 'yz')",
    "entries": "map('a', id, 'b', id % 10)",
    "pair": "named_struct('x', id, 'y', string(id % 1000))",
    "json": """concat('{"x":', id, ',"y":"', id % 1000, '","z":[1,2]}')""",
    "xml": "concat('<r><x>', id, '</x><y>a</y></r>')",
    "url": "concat('https://example.com/p/', id % 1000, '?q=', id)",
}

# Each list of arguments, and the functions that are called with it.
CALLS = {
    "d": "abs acos asin asinh atan atanh cbrt ceil cos cosh cot csc degrees exp expm1 floor isnan ln log10 log1p log2 "
    "negative radians rint sec signum sin sinh sqrt string tan tanh",
    "d, d": "atan2 hypot nanvl power try_divide",
    "d, 2": "bround format_number round",
    "m, 1": "round",
    "m, m": "try_add try_multiply",
    "m, '99999.99'": "to_char",
    "i": "bin bit_count chr hex nullifzero string timestamp_seconds from_unixtime zeroifnull",
    "i, n": "array coalesce div equal_null greatest hash least mod nullif pmod shiftleft try_add try_mod try_subtract",
    "n": "factorial space",
    "d, 0, 1, 10": "width_bucket",
    "s": "ascii base64 crc32 hash hex initcap length lower ltrim mask md5 octet_length quote reverse sentences sha1 "
    "soundex to_base32 trim upper url_encode xxhash64",
    "s, n": "left repeat right substring",
    "s, 30, '*'": "lpad rpad",
    "s, 256": "sha2",
    "s, 'north'": "contains endswith instr jaro_winkler_similarity levenshtein replace startswith",
    "s, '%1%north%'": "ilike like",
    "s, '([0-9]+), n'": "regexp_count regexp_extract regexp_extract_all regexp_instr regexp_substr rlike split",
    "s, '[0-9]+', '#'": "regexp_replace",
    "s, 'aeiou', '12345'": "translate",
    "s, ',', 1": "split_part substring_index",
    "s, ',', '-'": "str_to_map",
    "s, 'x', 3": "overlay",
    "s, 'utf-16'": "encode",
    "s, '0123456789abcdef', 'ECB'": "aes_encrypt",
    "s, digits": "concat concat_ws find_in_set hmac",
    "'%s=%05d', s, i": "format_string",
    "digits": "bigint decimal double luhn_check unhex",
    "digits, 10, 16": "conv",
    "digits, '999999999'": "to_number",
    "url": "url_decode",
    "url, 'HOST'": "parse_url",
    "day": "dayname dayofmonth dayofweek dayofyear last_day month quarter string unix_date weekofyear year",
    "day, n": "add_months date_add",
    "day, 'month'": "trunc",
    "day, 'Tue'": "next_day",
    "day, t": "datediff months_between",
    "2020, n, n": "make_date make_dt_interval make_interval",
    "2020, n, n, n, n, n": "make_timestamp",
    "t": "date hour minute second string unix_micros unix_timestamp",
    "t, 'yyyy/MM/dd HH:mm'": "date_format",
    "t, 'Europe/Paris'": "from_utc_timestamp to_utc_timestamp",
    "'day', t": "date_trunc",
    "HOUR, n, t": "timestampadd",
    "text_time": "to_date to_timestamp unix_timestamp",
    "a": "array_compact array_distinct array_max array_min array_sort reverse size sort_array string",
    "a, n": "array_append array_contains array_position array_remove array_repeat get try_element_at",
    "a, array(n, 3)": "array_except array_intersect array_union arrays_overlap arrays_zip concat",
    "a, 2, 2": "array_insert slice",
    "a, x -> x > n": "exists filter forall transform",
    "a, a, (x, y) -> x + y": "zip_with",
    "a, 0, (x, y) -> x + y": "aggregate",
    "words, ','": "array_join",
    "1, n": "sequence",
    "entries": "map_entries map_keys map_values",
    "entries, 'b'": "element_at map_contains_key",
    "entries, (k, v) -> v > n": "map_filter transform_values",
    "s, i": "map",
    "pair": "to_csv to_json to_variant_object to_xml",
    "json": "json_object_keys parse_json",
    "json, '$.y'": "get_json_object",
    "json, 'x bigint, y string'": "from_json",
    "parse_json(json), '$.x', 'int'": "variant_get",
    "s, 'x string, y string'": "from_csv",
    "xml, 'x bigint, y string'": "from_xml",
    "xml, 'r/x'": "xpath_int",
}


def measure(names: list[str]) -> dict[str, tuple[float, int]]:
    """Seconds and a checksum for each call, on whichever engine runs this script."""
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.session.timeZone": "America/New_York",
        "spark.driver.memory": "3g",
    }
    spark = SparkSession.builder.master("local[*]").config(map=dict(settings)).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    rows = spark.range(ROWS).selectExpr(*(f"{value} AS {name}" for name, value in COLUMNS.items())).cache()
    rows.count()
    results = {}
    for call in (f"{name}({args})" for args, all_names in CALLS.items() for name in all_names.split()):
        if names and call.split("(")[0] not in names:
            continue
        kind = rows.selectExpr(call).schema[0].dataType.simpleString()
        # Maps and variants cannot be hashed, and the last bit of a transcendental function is left open.
        hashed = f"float({call})" if kind == "double" else f"string({call})" if kind[:3] in ("map", "var") else call
        seconds: list[float] = []
        while len(seconds) < RUNS and sum(seconds) < 5:
            start = time.perf_counter()
            checksum = rows.selectExpr(f"sum(hash({hashed}))").collect()[0][0]
            seconds.append(time.perf_counter() - start)
        results[call] = (min(seconds), checksum)
    return results


def run(*launcher: str) -> dict[str, tuple[float, int]]:
    command = [*launcher, __file__, "--measure", *sys.argv[1:]]
    environment = {**os.environ, "PYSPARK_PYTHON": sys.executable}
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout
    results: dict[str, tuple[float, int]] = json.loads(output.splitlines()[-1])
    return results


def main() -> int:
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2:])))
        return 0
    ours, theirs = run(os.environ.get("FIRESTEEL", "firesteel"), "submit"), run(sys.executable)
    differing = [call for call in ours if ours[call][1] != theirs[call][1]]
    print("| Call | Firesteel, ms | Spark, ms | Times faster |\n|---|---|---|---|")
    for call in sorted(ours, key=lambda call: theirs[call][0] / ours[call][0]):
        own, other, note = ours[call][0], theirs[call][0], " (answers differ)" if call in differing else ""
        print(f"| `{call}`{note} | {own * 1000:.0f} | {other * 1000:.0f} | {other / own:.1f} |")
    return 1 if differing or any(ours[call][0] > theirs[call][0] for call in ours) else 0


if __name__ == "__main__":
    sys.exit(main())
