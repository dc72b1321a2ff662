//! Statements: a query, or a command that is run for its effect.

mod change;
mod definition;
mod inspection;
mod routine;
mod script;
mod session;
mod table;

use std::sync::Arc;

use firesteel_plan::{Expr, Name, Options, Plan};
use firesteel_types::{DataType, Field, Result, unsupported};

use crate::lexer::Kind;
use crate::parser::Parser;
pub use change::*;
pub(crate) use script::nesting;
pub use script::{ANY_ERROR, Handler, Label, Step};

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Arc<Plan>),
    Explain {
        extended: bool,
        statement: Box<Statement>,
    },
    ExplainAnalyze(Arc<Plan>),
    Script(Box<Step>, crate::Parameters),
    Session(SessionCommand),
    Inspect(Inspection),
    CreateDatabase {
        name: Name,
        if_exists: IfExists,
        location: Option<String>,
        comment: Option<String>,
        properties: Options,
    },
    AlterDatabase {
        name: Name,
        properties: Options,
    },
    DropDatabase {
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    CreateTable(Box<TableDefinition>),
    CreateView(Box<ViewDefinition>),
    Alter {
        name: Name,
        change: Alteration,
    },
    Drop {
        name: Name,
        is_view: bool,
        if_exists: bool,
    },
    Truncate {
        name: Name,
        partition: PartitionSpec,
    },
    Insert(Insert),
    ChangeRows(Box<RowChange>),
    Upkeep {
        table: Name,
        task: Upkeep,
    },
    /// `FROM .. INSERT .. INSERT ..`, one after another.
    Inserts(Vec<Statement>),
    InsertDirectory {
        path: String,
        format: String,
        options: Options,
        query: Arc<Plan>,
    },
    Cache {
        name: Name,
        lazy: bool,
        level: Option<String>,
        query: Option<Arc<Plan>>,
    },
    Uncache {
        name: Name,
        if_exists: bool,
    },
    ClearCache,
    /// `REFRESH TABLE` or `ANALYZE TABLE`.
    Refresh(Name),
    /// `MSCK REPAIR TABLE` or `RECOVER PARTITIONS`.
    Repair(Name),
    RefreshPath(String),
    CreateFunction(Box<FunctionDefinition>),
    DropFunction {
        name: Name,
        temporary: bool,
        if_exists: bool,
    },
}

#[derive(Clone, Debug)]
pub enum SessionCommand {
    Set {
        key: String,
        value: String,
    },
    /// One setting, or all that were set.
    Show(Option<String>),
    Reset(Option<String>),
    /// A name or an interval, or the machine's zone.
    SetTimeZone(Option<Expr>),
    Use(Name),
    UseCatalog(String),
    DeclareVariables {
        names: Vec<Name>,
        data_type: Option<DataType>,
        default: Option<Expr>,
        replace: bool,
    },
    /// A value is absent for `DEFAULT`.
    SetVariables(Vec<(Name, Option<Expr>)>),
    SetVariablesFrom {
        names: Vec<Name>,
        query: Arc<Plan>,
    },
    DropVariable {
        name: Name,
        if_exists: bool,
    },
    ExecuteImmediate {
        text: Expr,
        into: Vec<Name>,
        arguments: Vec<Expr>,
    },
}

#[derive(Clone, Debug)]
pub enum Inspection {
    Catalogs,
    CurrentDatabase,
    Databases { pattern: Option<String> },
    Tables { database: Option<Name>, pattern: Option<String> },
    Views { database: Option<Name>, pattern: Option<String> },
    Columns(Name),
    Partitions { table: Name, partition: PartitionSpec },
    Properties { table: Name, key: Option<String> },
    Functions { built_in: bool, user_defined: bool, pattern: Option<String> },
    CreateTable(Name),
    Database { name: Name, extended: bool },
    Table { name: Name, extended: bool, partition: PartitionSpec },
    Column { table: Name, column: Name, extended: bool },
    TableAsJson(Name),
    TablesInFull { database: Option<Name>, pattern: String, partition: PartitionSpec },
    Collations { pattern: Option<String> },
    Query(Arc<Plan>),
    Function(Name),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IfExists {
    #[default]
    Fail,
    Ignore,
    Replace,
}

#[derive(Clone, Debug, Default)]
pub struct TableDefinition {
    pub name: Name,
    pub if_exists: IfExists,
    /// Empty when they come from the query, the files or another table.
    pub columns: Vec<Field>,
    pub format: Option<String>,
    pub options: Options,
    pub partition_by: Vec<String>,
    pub location: Option<String>,
    pub comment: Option<String>,
    pub properties: Options,
    pub query: Option<Arc<Plan>>,
    pub like: Option<Name>,
    pub buckets: Option<Buckets>,
    /// Whether it has `STORED AS` or `ROW FORMAT`. Its options are then its SerDe's properties.
    pub is_hive_table: bool,
}

#[derive(Clone, Debug)]
pub struct Buckets {
    pub columns: Vec<String>,
    pub sort_by: Vec<String>,
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewScope {
    Session,
    Global,
    Persistent,
}

#[derive(Clone, Debug)]
pub struct ViewDefinition {
    pub name: Name,
    pub scope: ViewScope,
    pub if_exists: IfExists,
    /// Names and comments.
    pub columns: Vec<(String, Option<String>)>,
    pub comment: Option<String>,
    pub properties: Options,
    pub query: Arc<Plan>,
    /// The query as written, unless it came from a DataFrame.
    pub text: Option<String>,
}

impl ViewDefinition {
    /// A view that is analyzed once, when it is made.
    pub fn temporary(name: Name, scope: ViewScope, if_exists: IfExists, query: Arc<Plan>) -> Self {
        Self { name, scope, if_exists, columns: Vec::new(), comment: None, properties: Vec::new(), query, text: None }
    }
}

/// A column has no value when each row gives its own.
pub type PartitionSpec = Vec<(String, Option<Expr>)>;

#[derive(Clone, Debug)]
pub enum Alteration {
    Rename(Name),
    AddColumns(Vec<Field>),
    CommentColumn {
        column: String,
        comment: String,
    },
    /// The default's text, or nothing to drop it.
    DefaultColumn {
        column: String,
        default: Option<String>,
    },
    TypeColumn {
        column: String,
        data_type: DataType,
    },
    SetProperties(Options),
    UnsetProperties(Vec<String>),
    SetLocation(String),
    AddConstraint {
        name: String,
        check: String,
    },
    DropConstraint {
        name: String,
        if_exists: bool,
    },
    RenamePartition {
        from: PartitionSpec,
        to: PartitionSpec,
    },
    AddPartitions {
        /// Each with its location, if it has its own.
        partitions: Vec<(PartitionSpec, Option<String>)>,
        if_not_exists: bool,
    },
    DropPartitions {
        partitions: Vec<PartitionSpec>,
        if_exists: bool,
    },
    Query {
        query: Arc<Plan>,
        text: String,
    },
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub table: Name,
    pub overwrite: bool,
    pub partition: PartitionSpec,
    pub columns: Vec<String>,
    pub by_name: bool,
    pub options: Options,
    pub replace_where: Option<Condition>,
    pub query: Arc<Plan>,
}

impl Insert {
    /// Into every column.
    pub fn new(table: Name, overwrite: bool, by_name: bool, query: Arc<Plan>) -> Self {
        let (partition, columns, options) = Default::default();
        Self { table, overwrite, partition, columns, by_name, options, replace_where: None, query }
    }
}

#[derive(Clone, Debug)]
pub struct FunctionDefinition {
    pub name: Name,
    pub temporary: bool,
    pub if_exists: IfExists,
    pub parameters: Vec<Field>,
    pub returns: Returns,
    /// False after `CONTAINS SQL`.
    pub may_read: bool,
    /// An expression or a query, as written.
    pub body: String,
}

#[derive(Clone, Debug)]
pub enum Returns {
    /// Without a type, it is the body's.
    Value(Option<DataType>),
    /// Without columns, they are the body's.
    Table(Vec<Field>),
}

impl Parser<'_> {
    pub fn statement(&mut self) -> Result<Statement> {
        let keyword = self.keyword();
        match keyword.as_str() {
            "" | ";" => Err(self.refuse(self.at, "PARSE_EMPTY_STATEMENT", "There is no statement.")),
            "EXPLAIN" => self.explain(),
            "SET" | "RESET" | "USE" | "DECLARE" | "EXECUTE" => self.session_command().map(Statement::Session),
            "SHOW" => self.show().map(Statement::Inspect),
            "DESC" | "DESCRIBE" if self.describes_delta() => self.upkeep(),
            "OPTIMIZE" | "VACUUM" | "RESTORE" | "CONVERT" => self.upkeep(),
            "UPDATE" | "DELETE" | "MERGE" => self.row_change(),
            "COMMENT" => self.comment_on(),
            "DESC" | "DESCRIBE" => self.describe().map(Statement::Inspect),
            "CREATE" | "REPLACE" => self.create(),
            "ALTER" => self.alter(),
            "DROP" => self.drop(),
            "CACHE" | "UNCACHE" | "CLEAR" | "REFRESH" | "MSCK" | "REPAIR" | "ANALYZE" | "TRUNCATE" => {
                self.maintenance()
            }
            "BEGIN" => Ok(Statement::Script(Box::new(self.script()?), self.context.parameters.clone())),
            "LOAD" | "ADD" | "LIST" | "CALL" | "GRANT" | "REVOKE" => Err(unsupported!("the {keyword} statement")),
            _ => self.query_or_inserts(),
        }
    }

    fn query_or_inserts(&mut self) -> Result<Statement> {
        let with = self.with_clause()?;
        if self.is("INSERT") {
            return self.insert(&|parser| parser.query().map(&with));
        }
        let mut outermost =
            std::iter::successors(Some(0), |&ahead| Some(self.past(ahead))).take_while(|&ahead| !self.ends_at(ahead));
        if !(self.is("FROM") && outermost.any(|ahead| self.is_any_at(ahead, &["INSERT INTO", "INSERT OVERWRITE"]))) {
            return Ok(Statement::Query(with(self.query_body()?)));
        }
        let (input, mut inserts) = (self.source_clause()?, Vec::new());
        while self.is("INSERT") {
            inserts.push(self.insert(&|parser| parser.nested(|parser| parser.select_from(input.clone())).map(&with))?);
        }
        Ok(Statement::Inserts(inserts))
    }

    fn explain(&mut self) -> Result<Statement> {
        self.expect("EXPLAIN")?;
        if !self.is_any_at(1, &["TABLE", "TABLES"]) && self.eat("ANALYZE") {
            return self.query().map(Statement::ExplainAnalyze);
        }
        let modes = [("EXTENDED", true), ("COST", true), ("FORMATTED", false), ("CODEGEN", false)];
        let extended = self.choose(&modes).unwrap_or(false);
        Ok(Statement::Explain { extended, statement: Box::new(self.nested(Self::statement)?) })
    }

    /// `(key = 'value', ..)`. The `=` is optional.
    pub fn properties(&mut self) -> Result<Options> {
        self.enclosed_list(|parser| {
            let key = parser.property_key()?;
            parser.eat("=");
            let value = match parser.kind(0) {
                Kind::Number => parser.advance().into(),
                _ if parser.is_any_at(0, &["TRUE", "FALSE"]) => parser.advance().to_ascii_lowercase(),
                _ => parser.string()?,
            };
            Ok((key, value))
        })
    }

    /// Takes a single string, since the value may follow with nothing between.
    fn property_key(&mut self) -> Result<String> {
        if self.is_string(0) { Ok(crate::lexer::unescape(self.advance(), false)) } else { Ok(self.name()?.join(".")) }
    }

    fn partition_spec(&mut self) -> Result<PartitionSpec> {
        let column = |parser: &mut Self| Ok((parser.identifier()?, parser.after("=", Self::expression)?));
        Ok(self.after("PARTITION", |parser| parser.enclosed_list(column))?.unwrap_or_default())
    }
}
