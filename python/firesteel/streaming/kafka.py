"""`KafkaUtils.createDirectStream`, as PySpark 2 had it. Each batch is a batch read of the offsets that are new."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from firesteel.rdd import RDD
from firesteel.streaming.inputs import Input

if TYPE_CHECKING:
    from firesteel.context import SparkContext
    from firesteel.streaming.context import StreamingContext
    from firesteel.streaming.dstream import DStream

Decoder = Callable[[bytes | None], Any]


class TopicAndPartition(NamedTuple):
    topic: str
    partition: int


Offsets = dict[TopicAndPartition, int]


def utf8_decoder(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


def _by_topic(offsets: Offsets) -> dict[str, dict[int, int]]:
    topics: dict[str, dict[int, int]] = {}
    for (topic, partition), offset in offsets.items():
        topics.setdefault(topic, {})[partition] = offset
    return topics


class _KafkaInput(Input):
    def __init__(
        self, topics: list[str], params: Mapping[str, str], offsets: Offsets | None, decoders: tuple[Decoder, Decoder]
    ) -> None:
        own = dict(params)
        self._origin = "earliest" if own.pop("auto.offset.reset", None) in ("smallest", "earliest") else "latest"
        own.pop("enable.auto.commit", None)
        self._options = {
            "kafka." + name.replace("metadata.broker.list", "bootstrap.servers"): value for name, value in own.items()
        }
        self._topics, self._offsets, self._decoders = topics, offsets, decoders

    def _reader(self, sc: SparkContext) -> Any:
        return sc.session().read.format("kafka").options(**self._options)

    def _ends(self, sc: SparkContext, end: str) -> Offsets:
        rows = self._reader(sc).load(subscribe=",".join(self._topics), offsetsOnly=True).collect()
        return {TopicAndPartition(row.topic, row.partition): row[end] for row in rows}

    def start(self, sc: SparkContext) -> None:
        self._offsets = self._ends(sc, self._origin) if self._offsets is None else self._offsets

    def take(self, sc: SparkContext) -> RDD | None:
        before, self._offsets = self._offsets or {}, self._ends(sc, "latest")
        ends = {partition: end for partition, end in self._offsets.items() if end != before.get(partition, 0)}
        if not ends:
            return None
        records = self._reader(sc).load(
            assign=json.dumps({topic: list(numbers) for topic, numbers in _by_topic(ends).items()}),
            startingOffsets=json.dumps(_by_topic({partition: before.get(partition, 0) for partition in ends})),
            endingOffsets=json.dumps(_by_topic(ends)),
        )
        decode_key, decode_value = self._decoders
        return records.select("key", "value").rdd.map(lambda row: (decode_key(row[0]), decode_value(row[1])))  # type: ignore[no-any-return]


class KafkaUtils:
    @staticmethod
    def createDirectStream(
        ssc: StreamingContext,
        topics: list[str],
        kafkaParams: Mapping[str, str],
        fromOffsets: Offsets | None = None,
        keyDecoder: Decoder = utf8_decoder,
        valueDecoder: Decoder = utf8_decoder,
    ) -> DStream:
        """Pairs of a key and a value. With a checkpoint, a restart goes on after the last batch that was finished."""
        return ssc.add_input(_KafkaInput(topics, kafkaParams, fromOffsets or None, (keyDecoder, valueDecoder)))
