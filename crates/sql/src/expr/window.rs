//! `OVER` and the `WINDOW` clause.
//!
//! A `SELECT` uses its named windows before it defines them, so their clause is found and read ahead of time.

use firesteel_plan::{Bound, Expr, Frame, FrameUnit, Window};
use firesteel_types::{Result, error};

use crate::parser::Parser;

impl Parser<'_> {
    pub fn windowed(&mut self, function: Expr) -> Result<Expr> {
        if !(self.is("OVER") && (self.is_at(1, "(") || (self.is_identifier(1) && !self.is_at(1, "FROM")))) {
            return Ok(function);
        }
        self.advance();
        Ok(Expr::Window { function: Box::new(function), window: Box::new(self.window()?) })
    }

    fn window(&mut self) -> Result<Window> {
        if !self.is("(") {
            return self.named_window();
        }
        self.enclosed(|parser| {
            if parser.is_identifier(0) && parser.is_at(1, ")") {
                return parser.named_window();
            }
            let mut window = Window::default();
            if parser.eat_any(&["PARTITION BY", "DISTRIBUTE BY", "CLUSTER BY"]) {
                window.partition_by = parser.list(Self::expression)?;
            }
            if parser.eat_any(&["ORDER BY", "SORT BY"]) {
                window.order_by = parser.list(Self::sort_order)?;
            }
            if let Some(unit) = parser.choose(&[("ROWS", FrameUnit::Rows), ("RANGE", FrameUnit::Range)]) {
                let between = parser.eat("BETWEEN");
                let start = parser.bound()?;
                let end = if between { parser.expect("AND").and_then(|()| parser.bound())? } else { Bound::CurrentRow };
                window.frame = Some(Frame { unit, start, end });
            }
            Ok(window)
        })
    }

    fn named_window(&mut self) -> Result<Window> {
        let (start, name) = (self.at, self.identifier()?);
        let found = self.windows.iter().rev().find(|(known, _)| self.settings.names_match(known, &name));
        let missing = || error!(Analysis, "MISSING_WINDOW_SPECIFICATION", "No WINDOW clause defines `{name}`.");
        let (window, size) = found.ok_or_else(|| missing().at(self.span(start).as_ref()))?.1.clone();
        self.allow_copy(size).map(|()| window)
    }

    fn bound(&mut self) -> Result<Bound> {
        if self.eat("UNBOUNDED PRECEDING") {
            return Ok(Bound::UnboundedPreceding);
        } else if self.eat("UNBOUNDED FOLLOWING") {
            return Ok(Bound::UnboundedFollowing);
        } else if self.eat("CURRENT ROW") {
            return Ok(Bound::CurrentRow);
        }
        let offset = self.expression()?;
        if self.eat("PRECEDING") {
            Ok(Bound::Preceding(offset))
        } else {
            self.expect("FOLLOWING").map(|()| Bound::Following(offset))
        }
    }

    fn is_window_clause(&self, ahead: usize) -> bool {
        self.is_at(ahead, "WINDOW") && self.is_identifier(ahead + 1) && self.is_at(ahead + 2, "AS")
    }

    /// Brings into scope the windows of the `SELECT` that is being parsed, and leaves the cursor where it was.
    pub fn read_windows_ahead(&mut self) -> Result<()> {
        let (resume, mut ahead) = (self.at, 0);
        while !self.ends_at(ahead) && !self.is_at(ahead, "SELECT") {
            if self.is_window_clause(ahead) {
                self.at += ahead;
                self.window_clause()?;
                self.at = resume;
                break;
            }
            ahead = self.past(ahead);
        }
        Ok(())
    }

    /// Takes a `WINDOW` clause if one comes next.
    pub fn window_clause(&mut self) -> Result<bool> {
        if !self.is_window_clause(0) {
            return Ok(false);
        }
        self.advance();
        let outer = self.windows.len();
        self.list(|parser| {
            let (start, name) = (parser.at, parser.strict_identifier()?);
            if parser.windows[outer..].iter().any(|(known, _)| *known == name) {
                let message = format!("The window `{name}` is defined twice.");
                return Err(parser.refuse(start, "INVALID_SQL_SYNTAX.REPETITIVE_WINDOW_DEFINITION", &message));
            }
            parser.expect("AS")?;
            let (before, window) = (parser.progress(), parser.window()?);
            parser.windows.push((name, (window, parser.progress() - before)));
            Ok(())
        })?;
        Ok(true)
    }
}
