"""The Python API of `delta-spark`, which scripts import as `delta`. The engine does the work."""

from __future__ import annotations

from typing import Any

__all__ = [
    "DeltaMergeBuilder",
    "DeltaOptimizeBuilder",
    "DeltaTable",
    "DeltaTableBuilder",
    "configure_spark_with_delta_pip",
]


def configure_spark_with_delta_pip(spark_session_builder: Any, extra_packages: object = None) -> Any:
    """Delta is built in, so there is nothing to add."""
    return spark_session_builder


def _name(text: str) -> str:
    return "`" + text.replace("`", "``") + "`"


def _string(text: object) -> str:
    return "'" + str(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


def _at_path(path: object) -> str:
    """A name is taken for a path if it has a slash."""
    return "delta." + _name(str(path) if "/" in str(path) else f"./{path}")


def _names(columns: tuple[Any, ...]) -> list[str]:
    return list(columns[0] if len(columns) == 1 and not isinstance(columns[0], str) else columns)


def _unsupported(feature: str) -> NotImplementedError:
    return NotImplementedError(f"[UNSUPPORTED_FEATURE] Firesteel does not support Delta's {feature}.")


class _Change:
    """A command that changes rows, built up an action at a time."""

    def __init__(self, session: Any, target: str, condition: Any) -> None:
        from pyspark.sql.connect import proto

        self.session, self.command = session, proto.Command()
        self.merge = self.command.merge_into_table_command
        self.merge.target_table_name = target
        if condition is not None:
            self.merge.merge_condition.CopyFrom(self.expression(condition))

    def expression(self, value: Any) -> Any:
        from pyspark.sql.connect import functions

        if not isinstance(value, str) and not hasattr(type(value), "to_plan"):
            raise TypeError(f"A Column or a string of SQL is needed, not {value!r}.")
        column: Any = functions.expr(value) if isinstance(value, str) else value
        return column.to_plan(self.session.client)

    def add(self, actions: Any, kind: str, condition: Any = None, values: dict[Any, Any] | None = None) -> None:
        if kind in ("UPDATE", "INSERT") and not isinstance(values, dict):
            raise ValueError("The columns to set must be given as a dict.")
        action = actions.add().merge_action
        action.action_type = f"ACTION_TYPE_{kind}"
        if condition is not None:
            action.condition.CopyFrom(self.expression(condition))
        for column, value in (values or {}).items():
            action.assignments.add(key=self.expression(column), value=self.expression(value))

    def run(self) -> None:
        self.session.client.execute_command(self.command)


class DeltaTable:
    def __init__(self, session: Any, name: str, alias: str | None = None) -> None:
        self._session, self._name, self._alias = session, name, alias

    @classmethod
    def forPath(cls, sparkSession: Any, path: str, hadoopConf: dict[str, str] | None = None) -> DeltaTable:
        if hadoopConf:
            raise _unsupported("hadoopConf. Set those keys on the session")
        sparkSession.read.format("delta").load(str(path)).schema  # noqa: B018
        return cls(sparkSession, _at_path(path))

    @classmethod
    def forName(cls, sparkSession: Any, tableOrViewName: str) -> DeltaTable:
        sparkSession.catalog.getTable(tableOrViewName)
        table = cls(sparkSession, tableOrViewName)
        table.detail()
        return table

    @classmethod
    def isDeltaTable(cls, sparkSession: Any, identifier: str) -> bool:
        return bool(sparkSession.catalog.tableExists(_at_path(identifier)))

    @classmethod
    def create(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return DeltaTableBuilder(sparkSession, "CREATE TABLE")

    @classmethod
    def createIfNotExists(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return DeltaTableBuilder(sparkSession, "CREATE TABLE IF NOT EXISTS")

    @classmethod
    def replace(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return DeltaTableBuilder(sparkSession, "REPLACE TABLE")

    @classmethod
    def createOrReplace(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return DeltaTableBuilder(sparkSession, "CREATE OR REPLACE TABLE")

    @classmethod
    def convertToDelta(cls, *_: object, **__: object) -> DeltaTable:
        raise _unsupported("convertToDelta")

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("generate", "clone", "upgradeTableProtocol", "addFeatureSupport", "dropFeatureSupport")):
            raise _unsupported(name)
        raise AttributeError(f"'DeltaTable' object has no attribute '{name}'")

    def toDF(self) -> Any:
        frame = self._session.table(self._name)
        return frame.alias(self._alias) if self._alias else frame

    def alias(self, aliasName: str) -> DeltaTable:
        return DeltaTable(self._session, self._name, aliasName)

    def _change(self, condition: Any) -> _Change:
        return _Change(self._session, f"{self._name} AS {_name(self._alias)}" if self._alias else self._name, condition)

    def delete(self, condition: Any = None) -> None:
        change = self._change(condition)
        change.add(change.merge.match_actions, "DELETE")
        change.run()

    def update(self, condition: Any = None, set: dict[Any, Any] | None = None) -> None:
        change = self._change(condition)
        change.add(change.merge.match_actions, "UPDATE", None, set)
        change.run()

    def merge(self, source: Any, condition: Any) -> DeltaMergeBuilder:
        return DeltaMergeBuilder(self._change(condition), source)

    def vacuum(self, retentionHours: float | None = None) -> Any:
        retention = "" if retentionHours is None else f" RETAIN {float(retentionHours)} HOURS"
        return self._session.sql(f"VACUUM {self._name}{retention}")

    def history(self, limit: int | None = None) -> Any:
        return self._session.sql(f"DESCRIBE HISTORY {self._name}" + ("" if limit is None else f" LIMIT {int(limit)}"))

    def detail(self) -> Any:
        return self._session.sql(f"DESCRIBE DETAIL {self._name}")

    def restoreToVersion(self, version: int) -> Any:
        return self._session.sql(f"RESTORE {self._name} VERSION AS OF {int(version)}")

    def restoreToTimestamp(self, timestamp: str) -> Any:
        return self._session.sql(f"RESTORE {self._name} TIMESTAMP AS OF {_string(timestamp)}")

    def optimize(self) -> DeltaOptimizeBuilder:
        return DeltaOptimizeBuilder(self._session, self._name)


class DeltaMergeBuilder:
    def __init__(self, change: _Change, source: Any) -> None:
        # The source is held, since the engine knows it only while it lives.
        self._change, self._merge, self._source = change, change.merge, source

    def _when(self, actions: Any, kind: str, condition: Any, values: dict[Any, Any] | None = None) -> DeltaMergeBuilder:
        self._change.add(actions, kind, condition, values)
        return self

    def whenMatchedUpdate(self, condition: Any = None, set: dict[Any, Any] | None = None) -> DeltaMergeBuilder:
        return self._when(self._merge.match_actions, "UPDATE", condition, set)

    def whenMatchedUpdateAll(self, condition: Any = None) -> DeltaMergeBuilder:
        return self._when(self._merge.match_actions, "UPDATE_STAR", condition)

    def whenMatchedDelete(self, condition: Any = None) -> DeltaMergeBuilder:
        return self._when(self._merge.match_actions, "DELETE", condition)

    def whenNotMatchedInsert(self, condition: Any = None, values: dict[Any, Any] | None = None) -> DeltaMergeBuilder:
        return self._when(self._merge.not_matched_actions, "INSERT", condition, values)

    def whenNotMatchedInsertAll(self, condition: Any = None) -> DeltaMergeBuilder:
        return self._when(self._merge.not_matched_actions, "INSERT_STAR", condition)

    def whenNotMatchedBySourceUpdate(
        self, condition: Any = None, set: dict[Any, Any] | None = None
    ) -> DeltaMergeBuilder:
        return self._when(self._merge.not_matched_by_source_actions, "UPDATE", condition, set)

    def whenNotMatchedBySourceDelete(self, condition: Any = None) -> DeltaMergeBuilder:
        return self._when(self._merge.not_matched_by_source_actions, "DELETE", condition)

    def withSchemaEvolution(self) -> DeltaMergeBuilder:
        self._merge.with_schema_evolution = True
        return self

    def execute(self) -> None:
        self._merge.source_table_plan.CopyFrom(self._source._plan.to_proto(self._change.session.client).root)
        self._change.run()


class DeltaOptimizeBuilder:
    def __init__(self, session: Any, name: str) -> None:
        self._session, self._name = session, name
        self._conditions: list[str] = []

    def where(self, partitionFilter: str) -> DeltaOptimizeBuilder:
        self._conditions.append(f"({partitionFilter})")
        return self

    def _run(self, order: str) -> Any:
        where = " WHERE " + " AND ".join(self._conditions) if self._conditions else ""
        return self._session.sql(f"OPTIMIZE {self._name}{where}{order}")

    def executeCompaction(self) -> Any:
        return self._run("")

    def executeZOrderBy(self, *cols: Any) -> Any:
        return self._run(f" ZORDER BY ({', '.join(_names(cols))})")


class DeltaTableBuilder:
    def __init__(self, session: Any, verb: str) -> None:
        from pyspark.sql import SparkSession

        self._session, self._verb = session or SparkSession.active(), verb
        self._name: str | None = None
        self._location: str | None = None
        self._columns: list[str] = []
        self._clauses: dict[str, str] = {}
        self._properties: dict[str, str] = {}

    def tableName(self, identifier: str) -> DeltaTableBuilder:
        self._name = identifier
        return self

    def location(self, location: str) -> DeltaTableBuilder:
        self._location = str(location)
        return self

    def comment(self, comment: str) -> DeltaTableBuilder:
        self._clauses["COMMENT"] = _string(comment)
        return self

    def addColumn(
        self, colName: str, dataType: Any, nullable: bool = True, comment: str | None = None, **generated: object
    ) -> DeltaTableBuilder:
        if any(generated.values()):
            raise _unsupported("generated columns")
        parts = [_name(colName), _ddl(dataType), "" if nullable else "NOT NULL"]
        self._columns.append(" ".join(parts + ([f"COMMENT {_string(comment)}"] if comment else [])))
        return self

    def addColumns(self, cols: Any) -> DeltaTableBuilder:
        for field in cols:
            self.addColumn(field.name, field.dataType, field.nullable, field.metadata.get("comment"))
        return self

    def partitionedBy(self, *cols: Any) -> DeltaTableBuilder:
        self._clauses["PARTITIONED BY"] = f"({', '.join(map(_name, _names(cols)))})"
        return self

    def clusterBy(self, *cols: Any) -> DeltaTableBuilder:
        """Clustering changes no answer."""
        return self

    def property(self, key: str, value: str) -> DeltaTableBuilder:
        self._properties[key] = value
        return self

    def execute(self) -> DeltaTable:
        if not (self._name or self._location):
            raise ValueError("The table needs a name or a location.")
        name, clauses = self._name or _at_path(self._location), dict(self._clauses)
        if self._name and self._location:
            clauses["LOCATION"] = _string(self._location)
        if self._properties:
            pairs = (f"{_string(key)} = {_string(value)}" for key, value in self._properties.items())
            clauses["TBLPROPERTIES"] = f"({', '.join(pairs)})"
        columns = f"({', '.join(self._columns)})" if self._columns else ""
        rest = " ".join(f"{word} {text}" for word, text in clauses.items())
        self._session.sql(f"{self._verb} {name} {columns} USING delta {rest}")
        return DeltaTable(self._session, name)


def _ddl(data_type: Any) -> str:
    """Unlike `simpleString`, it quotes the names of a struct's fields."""
    if hasattr(data_type, "fields"):
        return f"STRUCT<{', '.join(f'{_name(it.name)}: {_ddl(it.dataType)}' for it in data_type.fields)}>"
    if hasattr(data_type, "elementType"):
        return f"ARRAY<{_ddl(data_type.elementType)}>"
    if hasattr(data_type, "keyType"):
        return f"MAP<{_ddl(data_type.keyType)}, {_ddl(data_type.valueType)}>"
    return data_type if isinstance(data_type, str) else str(data_type.simpleString())
