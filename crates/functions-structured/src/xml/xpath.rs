//! Evaluates XPath 1.0.

use firesteel_expr::prelude::*;
use roxmltree::Node;

use super::xpath_syntax::{self, Axis, Query};

/// A node, or one of its attributes. Places sort in document order.
type Place<'a> = (Node<'a, 'a>, Option<usize>);

enum Outcome<'a> {
    Places(Vec<Place<'a>>),
    Text(String),
    Number(f64),
    Truth(bool),
}

#[derive(Clone, Copy)]
struct Context<'a> {
    place: Place<'a>,
    position: usize,
    size: usize,
}

/// An attribute's or a text's own value. An element has none.
fn own_value<'a>((node, attribute): Place<'a>) -> Option<&'a str> {
    attribute
        .map_or_else(|| node.text().filter(|_| !node.is_element()), |index| Some(node.attributes().nth(index)?.value()))
}

fn text_at(place: Place) -> String {
    let texts = || place.0.descendants().filter(Node::is_text).filter_map(|node| node.text()).collect();
    own_value(place).map_or_else(texts, String::from)
}

impl<'a> Outcome<'a> {
    fn text(&self) -> String {
        match self {
            Self::Places(places) => places.first().copied().map(text_at).unwrap_or_default(),
            Self::Text(text) => text.clone(),
            Self::Number(number) => (number + 0.0).to_string().replace("inf", "Infinity"),
            Self::Truth(truth) => truth.to_string(),
        }
    }

    fn number(&self) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Truth(truth) => f64::from(*truth),
            _ => Some(self.text())
                .filter(|text| !text.contains(char::is_alphabetic))
                .and_then(|text| text.trim().parse().ok())
                .unwrap_or(f64::NAN),
        }
    }

    fn truth(&self) -> bool {
        match self {
            Self::Places(places) => !places.is_empty(),
            Self::Text(text) => !text.is_empty(),
            _ => self.number().abs() > 0.0,
        }
    }

    fn places(self) -> Result<Vec<Place<'a>>> {
        if let Self::Places(places) = self {
            Ok(places)
        } else {
            Err(error!(Runtime, "INVALID_XPATH", "An XPath gives a value where nodes are needed."))
        }
    }

    /// A comparison with a set holds if it holds for one member.
    fn members(self, other_is_truth: bool) -> Vec<Self> {
        match self {
            Self::Places(places) if !other_is_truth => {
                places.into_iter().map(|place| Self::Text(text_at(place))).collect()
            }
            other => vec![other],
        }
    }

    fn compares(&self, operator: &str, other: &Self) -> bool {
        let equal = match (self, other) {
            (Self::Truth(_), _) | (_, Self::Truth(_)) => self.truth() == other.truth(),
            (Self::Text(a), Self::Text(b)) => a == b,
            _ => self.number() == other.number(),
        };
        match operator {
            "=" => equal,
            "!=" => !equal,
            "<" => self.number() < other.number(),
            "<=" => self.number() <= other.number(),
            ">" => self.number() > other.number(),
            _ => self.number() >= other.number(),
        }
    }
}

fn in_order(mut places: Vec<Place>) -> Outcome {
    places.sort_by_key(|(node, attribute)| (node.id().get(), *attribute));
    places.dedup();
    Outcome::Places(places)
}

fn along<'a>(axis: &Axis, (node, attribute): Place<'a>) -> Vec<Place<'a>> {
    let passes = |test: &str, child: &Node| match test {
        "node()" => true,
        "text()" => child.is_text(),
        name => {
            child.is_element() && (name == "*" || child.tag_name().name() == name.rsplit(':').next().unwrap_or(name))
        }
    };
    let nodes: Vec<Node> = match (axis, attribute) {
        (Axis::Parent, Some(_)) => vec![node],
        (_, Some(_)) => Vec::new(),
        (Axis::Parent, _) => node.parent().into_iter().collect(),
        (Axis::Descendants, _) => node.descendants().collect(),
        (Axis::Children(test), _) => node.children().filter(|child| passes(test, child)).collect(),
        (Axis::Attributes(name), _) => {
            let named = node.attributes().enumerate().filter(|(_, attribute)| name == "*" || attribute.name() == name);
            return named.map(|(index, _)| (node, Some(index))).collect();
        }
    };
    nodes.into_iter().map(|node| (node, None)).collect()
}

fn filter<'a>(places: Vec<Place<'a>>, conditions: &[Query]) -> Result<Vec<Place<'a>>> {
    conditions.iter().try_fold(places, |places, condition| {
        let keep = |(place, position): (&Place<'a>, usize)| match evaluate(
            condition,
            Context { place: *place, position, size: places.len() },
        ) {
            Ok(Outcome::Number(wanted)) => (wanted == position as f64).then_some(Ok(*place)),
            outcome => outcome.map(|outcome| outcome.truth().then_some(*place)).transpose(),
        };
        places.iter().zip(1..).filter_map(keep).collect()
    })
}

fn evaluate<'a>(query: &Query, context: Context<'a>) -> Result<Outcome<'a>> {
    let inner = |query: &Query| firesteel_types::descend(|| evaluate(query, context));
    Ok(match query {
        Query::Number(number) => Outcome::Number(*number),
        Query::Text(text) => Outcome::Text(text.clone()),
        Query::Root => Outcome::Places(vec![(context.place.0.document().root(), None)]),
        Query::Context => Outcome::Places(vec![context.place]),
        Query::Filter(set, conditions) if conditions.is_empty() => inner(set)?,
        Query::Filter(set, conditions) => Outcome::Places(filter(inner(set)?.places()?, conditions)?),
        Query::Step(from, axis, conditions) => {
            let reached = inner(from)?.places()?.into_iter().map(|place| filter(along(axis, place), conditions));
            in_order(reached.collect::<Result<Vec<_>>>()?.concat())
        }
        Query::Call(name, args) => call_function(name, args.iter().map(inner).collect::<Result<_>>()?, context)?,
        Query::Binary(operator, left, right) => operate(operator, inner(left)?, inner(right)?)?,
    })
}

fn operate<'a>(operator: &str, left: Outcome<'a>, right: Outcome<'a>) -> Result<Outcome<'a>> {
    Ok(match operator {
        "or" => Outcome::Truth(left.truth() || right.truth()),
        "and" => Outcome::Truth(left.truth() && right.truth()),
        "+" => Outcome::Number(left.number() + right.number()),
        "-" => Outcome::Number(left.number() - right.number()),
        "*" => Outcome::Number(left.number() * right.number()),
        "div" => Outcome::Number(left.number() / right.number()),
        "mod" => Outcome::Number(left.number() % right.number()),
        "|" => in_order([left.places()?, right.places()?].concat()),
        _ => {
            let has_truth = [&left, &right].iter().any(|side| matches!(side, Outcome::Truth(_)));
            let (lefts, rights) = (left.members(has_truth), right.members(has_truth));
            Outcome::Truth(lefts.iter().any(|left| rights.iter().any(|right| left.compares(operator, right))))
        }
    })
}

fn call_function<'a>(name: &str, mut args: Vec<Outcome<'a>>, context: Context<'a>) -> Result<Outcome<'a>> {
    if args.is_empty() {
        args.push(Outcome::Places(vec![context.place]));
    }
    Ok(match (name, &args[..]) {
        ("true" | "false", _) => Outcome::Truth(name == "true"),
        ("position", _) => Outcome::Number(context.position as f64),
        ("last", _) => Outcome::Number(context.size as f64),
        ("count", [Outcome::Places(places)]) => Outcome::Number(places.len() as f64),
        ("sum", [Outcome::Places(places)]) => {
            Outcome::Number(places.iter().fold(0.0, |sum, place| sum + Outcome::Text(text_at(*place)).number()))
        }
        ("name" | "local-name", [Outcome::Places(places)]) => Outcome::Text(
            places
                .first()
                .map_or("", |(node, attribute)| {
                    attribute
                        .and_then(|index| node.attributes().nth(index))
                        .map_or(node.tag_name().name(), |attribute| attribute.name())
                })
                .into(),
        ),
        ("boolean" | "not", [value]) => Outcome::Truth(value.truth() != (name == "not")),
        ("number", [value]) => Outcome::Number(value.number()),
        ("floor", [value]) => Outcome::Number(value.number().floor()),
        ("ceiling", [value]) => Outcome::Number(value.number().ceil()),
        ("round", [value]) => Outcome::Number((value.number() + 0.5).floor()),
        ("string" | "concat", _) => Outcome::Text(args.iter().map(Outcome::text).collect()),
        ("string-length", [value]) => Outcome::Number(value.text().chars().count() as f64),
        ("normalize-space", [value]) => Outcome::Text(value.text().split_whitespace().collect::<Vec<_>>().join(" ")),
        ("contains", [text, part]) => Outcome::Truth(text.text().contains(&part.text())),
        ("starts-with", [text, part]) => Outcome::Truth(text.text().starts_with(&part.text())),
        ("substring-before", [text, part]) => {
            Outcome::Text(text.text().split_once(&part.text()).unwrap_or_default().0.into())
        }
        ("substring-after", [text, part]) => {
            Outcome::Text(text.text().split_once(&part.text()).unwrap_or_default().1.into())
        }
        _ => return Err(unsupported!("this call of the XPath function `{name}`")),
    })
}

fn xpath(name: &'static str, doc: &'static str, result: DataType, convert: fn(Outcome) -> Result<Value>) -> Definition {
    scalar(name).doc(doc).takes([STRING, STRING]).exact().nullable().bind(move |call| {
        let path = call.constant(1)?;
        let parse = |path| xpath_syntax::parse(path).ok_or_else(|| unsupported!("the XPath '{path}'"));
        let query = path.as_str().filter(|path| !path.is_empty()).map(parse).transpose()?;
        Ok(call.by_value(result.clone(), move |row| match (row[0].as_str().filter(|text| !text.is_empty()), &query) {
            (Some(text), Some(query)) => {
                convert(evaluate(query, Context { place: (super::parse(text)?.root(), None), position: 1, size: 1 })?)
            }
            _ => Ok(Value::Null),
        }))
    })
}

pub(super) fn definitions() -> Vec<Definition> {
    const NUMBER: &str = "What an XPath gives on an XML text, as a number of this type.";
    let real = |outcome: Outcome| Ok(Value::Float(outcome.number()));
    let narrow = |outcome: Outcome| Ok(Value::Int((outcome.number() as i32).into()));
    vec![
        xpath(
            "xpath",
            "The values of the nodes that an XPath selects.",
            DataType::array(DataType::String, true),
            |outcome| {
                let value = |place| own_value(place).map_or(Value::Null, |text| Value::String(text.into()));
                Ok(Value::Array(outcome.places()?.into_iter().map(value).collect()))
            },
        ),
        xpath("xpath_string", "The text of the first node that an XPath selects.", DataType::String, |outcome| {
            Ok(Value::String(outcome.text().into()))
        }),
        xpath("xpath_boolean", "Whether an XPath is true, or selects a node.", DataType::Boolean, |outcome| {
            Ok(Value::Boolean(outcome.truth()))
        }),
        xpath("xpath_double", NUMBER, DataType::Double, real).aliases(&["xpath_number"]),
        xpath("xpath_float", NUMBER, DataType::Float, real),
        xpath("xpath_short", NUMBER, DataType::Short, narrow),
        xpath("xpath_int", NUMBER, DataType::Int, narrow),
        xpath("xpath_long", NUMBER, DataType::Long, |outcome| Ok(Value::Int(outcome.number() as i64))),
    ]
}
