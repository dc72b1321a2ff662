//! `UNION`, `INTERSECT`, `EXCEPT` and the removal of duplicates.

use firesteel_expr::{Column, Expr, SortKey, wider_type};
use firesteel_logical::{AggregateCall, Join, JoinKind, Logical, Named, Node, WindowCall};
use firesteel_plan::{SetOperation, SetOperator};
use firesteel_types::{DataType, Field, Result, bail, error};
use itertools::Itertools;

use crate::Analyzer;
use crate::expression::{Resolved, unresolved_column};
use crate::relation::{Attribute, Parent, Relation};

fn check_comparable<'a>(attributes: impl IntoIterator<Item = &'a Attribute>) -> Result<()> {
    for Attribute { name, column, .. } in attributes {
        if column.data_type.contains(&|part| matches!(part, DataType::Map(..))) {
            bail!(
                Analysis,
                "UNSUPPORTED_FEATURE.SET_OPERATION_ON_MAP_TYPE",
                "Rows cannot be compared, since `{name}` holds a map."
            );
        }
        if column.data_type.contains(&|part| *part == DataType::Variant) {
            bail!(
                Analysis,
                "UNSUPPORTED_FEATURE.SET_OPERATION_ON_VARIANT_TYPE",
                "Rows cannot be compared, since `{name}` holds a variant."
            );
        }
    }
    Ok(())
}

pub(crate) fn distinct(input: &Relation) -> Result<Relation> {
    check_comparable(&*input.output)?;
    if input.logical.is_stream() {
        return Ok(crate::stream::deduplicate(input, &*input.output, false));
    }
    let mut keys: Vec<Named> =
        input.output.iter().map(|attribute| Named::pass(&attribute.column)).unique_by(|key| key.id).collect();
    // With no key at all, an empty input would still give a row.
    keys.extend(keys.is_empty().then(|| Named::fresh(Expr::literal(true))));
    let plan = input.logical.clone().under(Node::Aggregate { keys, calls: Vec::new() });
    Ok(Relation::new(plan, input.output.to_vec()).made_from(input))
}

/// The plan's columns under the names of `like`, by position.
pub(super) fn named_like(like: &Relation, plan: Logical) -> Relation {
    let pairs = || like.output.iter().zip(plan.columns());
    let named = |(attribute, column): (&Attribute, &Column)| {
        let metadata = attribute.metadata.clone().filter(|_| attribute.column.data_type.same_as(&column.data_type));
        Attribute { column: column.clone(), metadata, ..attribute.clone() }
    };
    let output = pairs().map(named).collect();
    let renamed: foldhash::HashMap<_, _> =
        pairs().map(|(attribute, column)| (attribute.column.id, column.id)).collect();
    Relation::new(plan.clone(), output)
        .edit(|parts| parts.parents.push(Parent { relation: like.clone(), renamed: renamed.into() }))
}

impl Analyzer<'_> {
    pub(super) fn set_operation(&mut self, operation: &SetOperation) -> Result<Relation> {
        let (mut left, mut right) = (self.relation(&operation.left)?, self.relation(&operation.right)?);
        if operation.by_name {
            (left, right) = self.align_by_name(&left, &right, operation.allow_missing_columns)?;
        }
        let name = format!("{:?}", operation.operator).to_uppercase();
        let types = self.common_types(&name, &left, &right)?;
        let (first, second) = (self.widened(&left, &types)?, self.widened(&right, &types)?);
        if operation.operator != SetOperator::Union {
            check_comparable(&*left.output)?;
        }
        let plan = match operation.operator {
            SetOperator::Union => {
                let column = |(a, b): (&Column, &Column)| Column::fresh(a.data_type.clone(), a.nullable || b.nullable);
                Logical::new(
                    Node::Union(first.columns().iter().zip(second.columns()).map(column).collect()),
                    vec![first, second],
                )
            }
            SetOperator::Intersect => self.compare_rows(first, second, JoinKind::Semi, operation.all)?,
            SetOperator::Except => self.compare_rows(first, second, JoinKind::Anti, operation.all)?,
        };
        let result = named_like(&left, plan);
        if operation.all { Ok(result) } else { distinct(&result) }
    }

    pub(super) fn common_types(&self, operator: &str, left: &Relation, right: &Relation) -> Result<Vec<DataType>> {
        if left.output.len() != right.output.len() {
            bail!(
                Analysis,
                "NUM_COLUMNS_MISMATCH",
                "{operator} needs the same number of columns on both sides, not {} and {}.",
                left.output.len(),
                right.output.len()
            );
        }
        let common = |(index, (a, b)): (usize, (&Attribute, &Attribute))| {
            let (a, b) = (&a.column.data_type, &b.column.data_type);
            let same_shape = || (a.is_nested() && same_but_for_names(a, b)).then(|| a.as_nullable());
            wider_type(&[a.clone(), b.clone()], self.settings).or_else(same_shape).ok_or_else(|| {
                error!(
                    Analysis,
                    "INCOMPATIBLE_COLUMN_TYPE",
                    "{operator} cannot put {} and {} together in column {}.",
                    a.sql(),
                    b.sql(),
                    index + 1
                )
            })
        };
        left.output.iter().zip(&*right.output).enumerate().map(common).collect()
    }

    pub(super) fn widened(&self, side: &Relation, types: &[DataType]) -> Result<Logical> {
        let outputs = side
            .output
            .iter()
            .zip(types)
            .map(|(attribute, wider)| self.cast(attribute.expr(), wider).map(Named::fresh));
        Ok(side.logical.clone().project(outputs.collect::<Result<_>>()?))
    }

    /// To keep duplicates, equal rows are numbered, and the numbers must match too.
    fn compare_rows(&self, left: Logical, right: Logical, kind: JoinKind, all: bool) -> Result<Logical> {
        let numbered = |plan: Logical| {
            if !all {
                return Ok::<_, firesteel_types::Error>(plan);
            }
            let call = WindowCall::running(self.call("row_number", [])?);
            let order = vec![SortKey { expr: Expr::literal(0), descending: false, nulls_first: true }];
            let partition = plan.columns().iter().map(Column::expr).collect();
            Ok(plan.under(Node::Window { partition, order, calls: vec![call] }))
        };
        let (left, right) = (numbered(left)?, numbered(right)?);
        let conditions =
            left.columns().iter().zip(right.columns()).map(|(a, b)| self.call("<=>", [a.expr(), b.expr()]));
        let join = Join::new(kind, conditions.collect::<Result<_>>()?);
        Ok(left.join(right, join))
    }

    fn align_by_name(&self, left: &Relation, right: &Relation, allow_missing: bool) -> Result<(Relation, Relation)> {
        for side in [left, right] {
            if let Some([repeated, _]) =
                side.output.iter().array_combinations().find(|[a, b]| self.settings.names_match(&a.name, &b.name))
            {
                bail!(
                    Analysis,
                    "COLUMN_ALREADY_EXISTS",
                    "A union by name needs unique names, and `{}` repeats.",
                    repeated.name
                );
            }
        }
        if let (false, Some(missing)) = (
            allow_missing,
            left.output.iter().find(|attribute| self.field_named(&right.fields(), &attribute.name).is_none()),
        ) {
            let known = right.output.iter().map(|attribute| &attribute.name).join(", ");
            bail!(
                Analysis,
                "UNRESOLVED_COLUMN_AMONG_FIELD_NAMES",
                "Cannot resolve column name \"{}\" among ({known}).",
                missing.name
            );
        }
        if !allow_missing {
            self.common_types("UNION", left, right)
                .err()
                .filter(|error| error.condition() == "NUM_COLUMNS_MISMATCH")
                .map_or(Ok(()), Err)?;
        }
        let merged = self.merged_fields(&left.fields(), &right.fields());
        let aligned = |side: &Relation| {
            let fields = side.fields();
            let column = |target: &Field| {
                let Some(index) = self.field_named(&fields, &target.name) else {
                    return Ok(Resolved::named(Expr::null(target.data_type.clone()), &target.name));
                };
                Ok(Resolved {
                    expr: self.aligned(side.output[index].expr(), &target.data_type, allow_missing)?,
                    ..Resolved::of(&side.output[index])
                })
            };
            Ok::<_, firesteel_types::Error>(Self::named(
                side,
                side.logical.clone(),
                merged.iter().map(column).collect::<Result<_>>()?,
            ))
        };
        Ok((aligned(left)?, aligned(right)?))
    }

    pub(crate) fn field_named(&self, fields: &[Field], name: &str) -> Option<usize> {
        fields.iter().position(|field| self.settings.names_match(&field.name, name))
    }

    /// The left's fields, then those that only the right has, at every depth.
    fn merged_fields(&self, left: &[Field], right: &[Field]) -> Vec<Field> {
        let merge = |field: &Field| match self.field_named(right, &field.name) {
            Some(index) => {
                Field { data_type: self.merged_type(&field.data_type, &right[index].data_type), ..field.clone() }
            }
            None => field.clone(),
        };
        left.iter()
            .map(merge)
            .chain(right.iter().filter(|field| self.field_named(left, &field.name).is_none()).cloned())
            .collect()
    }

    fn merged_type(&self, left: &DataType, right: &DataType) -> DataType {
        match (left, right) {
            (DataType::Struct(left), DataType::Struct(right)) => DataType::structure(self.merged_fields(left, right)),
            (DataType::Array(left, _), DataType::Array(right, _)) => {
                DataType::array(self.merged_type(left, right), true)
            }
            _ => left.clone(),
        }
    }

    /// Puts the fields of structs in the target's order. Leaves keep their types.
    fn aligned(&self, value: Expr, target: &DataType, allow_missing: bool) -> Result<Expr> {
        match (value.data_type(), target) {
            (found, _) if found.same_as(target) => Ok(value),
            (DataType::Struct(fields), DataType::Struct(targets)) => {
                let field = |target: &Field| match self.field_named(fields, &target.name) {
                    Some(index) => self.aligned(self.field_at(&value, index)?, &target.data_type, allow_missing),
                    None if allow_missing => Ok(Expr::null(target.data_type.clone())),
                    None => bail!(
                        Analysis,
                        "FIELD_NOT_FOUND",
                        "No such struct field `{}` on one side of the union.",
                        target.name
                    ),
                };
                self.rebuilt_struct(
                    &value,
                    targets.iter().map(|target| Ok((&*target.name, field(target)?))).collect::<Result<_>>()?,
                )
            }
            (DataType::Array(..), DataType::Array(element, _)) if element.is_nested() => {
                self.each_element(value, &|item| self.aligned(item, element, allow_missing))
            }
            _ => Ok(value),
        }
    }

    pub(super) fn drop_duplicates(&mut self, input: Relation, names: Option<&[String]>) -> Result<Relation> {
        let Some(names) = names.filter(|names| !names.is_empty()) else { return distinct(&input) };
        if let Some(missing) = names.iter().find(|name| self.field_named(&input.fields(), name).is_none()) {
            let cause = unresolved_column(std::slice::from_ref(missing), &input.output);
            bail!(Analysis, "UNRESOLVED_COLUMN_AMONG_FIELD_NAMES", "{}", cause.message());
        }
        let is_key = |attribute: &&Attribute| names.iter().any(|name| self.settings.names_match(name, &attribute.name));
        let (keys, others): (Vec<_>, Vec<_>) =
            input.output.iter().unique_by(|attribute| attribute.column.id).partition(is_key);
        check_comparable(keys.iter().copied())?;
        if input.logical.is_stream() {
            return Ok(crate::stream::deduplicate(&input, keys, false));
        }
        let first = |attribute: &Attribute| {
            let call = self.call("first", [attribute.expr()])?.with_nullable(attribute.column.nullable);
            Ok(AggregateCall { id: attribute.column.id, call, distinct: false, filter: None })
        };
        let calls = others.into_iter().map(first).collect::<Result<_>>()?;
        let keys = keys.iter().map(|key| Named::pass(&key.column)).collect();
        Ok(Relation::new(input.logical.clone().under(Node::Aggregate { keys, calls }), input.output.to_vec())
            .made_from(&input))
    }
}

fn same_but_for_names(a: &DataType, b: &DataType) -> bool {
    match (a, b) {
        (DataType::Struct(a), DataType::Struct(b)) => {
            a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| same_but_for_names(&a.data_type, &b.data_type))
        }
        (DataType::Array(a, _), DataType::Array(b, _)) => same_but_for_names(a, b),
        (DataType::Map(a, x, _), DataType::Map(b, y, _)) => same_but_for_names(a, b) && same_but_for_names(x, y),
        _ => a == b,
    }
}
