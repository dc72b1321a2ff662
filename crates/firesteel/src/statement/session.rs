//! `SET`, `RESET` and `USE`.

use firesteel_analyzer::Environment;
use firesteel_plan::{Expr, Name};
use firesteel_sql::SessionCommand;
use firesteel_types::{DataType, Result, Settings, Value, bail};

use crate::scope::Scope;
use crate::{CATALOG, Frame, Session};

const TIME_ZONE: &str = "spark.sql.session.timeZone";
const MAX_OFFSET_SECONDS: i64 = 18 * 3600;

impl Session {
    pub(super) fn session_command(&self, command: SessionCommand) -> Result<Frame> {
        match command {
            SessionCommand::Set { key, value } => return self.set_and_show(key, value),
            SessionCommand::SetTimeZone(zone) => {
                let name =
                    zone.map_or_else(|| Ok(Settings::default().zone.name().into()), |zone| self.zone_name(&zone))?;
                return self.set_and_show(TIME_ZONE.into(), name);
            }
            SessionCommand::Show(key) => return self.show_settings(key),
            SessionCommand::ExecuteImmediate { text, into, arguments } => {
                return self.execute_immediate(&text, &into, arguments);
            }
            SessionCommand::Reset(None) => self.state.write().settings = self.engine().settings.clone(),
            SessionCommand::Reset(Some(key)) => match self.engine().settings.explicit().get(&key) {
                Some(initial) => self.set(&key, initial)?,
                None => self.unset(&key),
            },
            SessionCommand::Use(name) if name.join(".").eq_ignore_ascii_case(CATALOG) => {}
            SessionCommand::Use(name) => {
                let database = self.database_info(&name)?.name;
                self.state.write().database = database;
            }
            SessionCommand::UseCatalog(name) if name.eq_ignore_ascii_case(CATALOG) => {}
            SessionCommand::UseCatalog(name) => {
                bail!(Analysis, "CATALOG_NOT_FOUND", "There is no catalog `{name}`, only {CATALOG}.")
            }
            SessionCommand::DeclareVariables { names, data_type, default, replace } => {
                self.declare(&names, data_type, default, replace)?
            }
            SessionCommand::SetVariables(assignments) => self.set_variables(assignments)?,
            SessionCommand::SetVariablesFrom { names, query } => self.set_variables_by_query(&names, &query)?,
            SessionCommand::DropVariable { name, if_exists } => self.drop_variable(&name, if_exists)?,
        }
        self.nothing()
    }

    fn set_and_show(&self, key: String, value: String) -> Result<Frame> {
        if Scope::new(self).variable(&key.split('.').map(Into::into).collect::<Name>()).is_some() {
            bail!(Analysis, "UNSUPPORTED_FEATURE.SET_VARIABLE_USING_SET", "`{key}` is a variable: use SET VARIABLE.");
        }
        let name = key.strip_prefix("hivevar:").unwrap_or(&key);
        self.set(name, &value)?;
        self.strings(&["key", "value"], [vec![Some(key.clone()), Some(crate::monitor::redacted(name, &value).into())]])
    }

    fn show_settings(&self, key: Option<String>) -> Result<Frame> {
        let settings = self.settings();
        let keys = key.map_or_else(|| settings.explicit().keys().cloned().collect(), |key| vec![key]);
        let row = |key: String| {
            let value = settings.get(&key).map_or("<undefined>", |value| crate::monitor::redacted(&key, value));
            vec![Some(key.clone()), Some(value.into())]
        };
        self.strings(&["key", "value"], keys.into_iter().map(row))
    }

    fn zone_name(&self, zone: &Expr) -> Result<String> {
        let literal = self.evaluate(zone)?;
        match (literal.value, literal.data_type) {
            (Value::String(name), _) => Ok(name.to_string()),
            (Value::Int(0), DataType::DayTime(..)) => Ok("Z".into()),
            (Value::Int(micros), DataType::DayTime(..))
                if micros % 1_000_000 == 0 && (micros / 1_000_000).abs() <= MAX_OFFSET_SECONDS =>
            {
                let (sign, total) = (if micros < 0 { '-' } else { '+' }, micros.abs() / 1_000_000);
                let seconds = if total % 60 == 0 { String::new() } else { format!(":{:02}", total % 60) };
                Ok(format!("{sign}{:02}:{:02}{seconds}", total / 3600, total / 60 % 60))
            }
            _ => bail!(
                Parse,
                "INVALID_INTERVAL_FORMAT.TIMEZONE_INTERVAL_OUT_OF_RANGE",
                "An offset is whole seconds, up to 18 hours."
            ),
        }
    }
}
