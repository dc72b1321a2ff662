//! The table function `n_degree_association(TABLE(edges), hops, top_k)`.

use firesteel_plan::Expr;
use firesteel_types::{Result, bail, error};

use crate::{Analyzer, Relation};

const PARAMETERS: [&str; 3] = ["edges", "hops", "top_k"];

impl Analyzer<'_> {
    pub(super) fn association(&mut self, args: &[Expr]) -> Result<Relation> {
        let mut given = [None; PARAMETERS.len()];
        for (place, arg) in args.iter().enumerate() {
            let (place, value) = match arg {
                Expr::NamedArgument { name, value } => {
                    (PARAMETERS.iter().position(|known| known.eq_ignore_ascii_case(name)), &**value)
                }
                positional => (Some(place), positional),
            };
            if place.and_then(|place| given.get_mut(place)).is_none_or(|slot| slot.replace(value).is_some()) {
                bail!(
                    Analysis,
                    "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
                    "`n_degree_association` takes edges, hops and top_k, once each."
                );
            }
        }
        let Some(Expr::Table(edges)) = given[0] else {
            bail!(Analysis, "UNEXPECTED_INPUT_TYPE", "The edges of `n_degree_association` are given as TABLE(...).");
        };
        let mut number = |arg: Option<&Expr>, default: i32| {
            let value = arg.map(|arg| self.standalone(arg)?.expr.constant()).transpose()?;
            let whole = value.map_or(Some(default), |value| value?.as_int()?.try_into().ok());
            whole.ok_or_else(|| {
                error!(Analysis, "UNEXPECTED_INPUT_TYPE", "`hops` and `top_k` are constant whole numbers.")
            })
        };
        let (hops, top) = (number(given[1], 3)?, number(given[2], 10)?);
        self.environment.association(self.relation(&edges.query)?, hops, top)
    }
}
