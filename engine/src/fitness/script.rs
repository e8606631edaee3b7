//! Compiles and runs rhai scripts with no file, clock or random access, and within limits on work and memory.

use std::path::{Path, PathBuf};
use std::{fmt, thread};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Result, anyhow, bail, ensure};
use engine_runtime::files;
use rhai::{AST, Dynamic, Engine, EvalAltResult, Map, OptimizationLevel, ParseError, ParseErrorType, Position, Scope};

use super::Settings;

const MAX_OPERATIONS: u64 = 500_000;
const MAX_CALL_DEPTH: usize = 32;
const MAX_EXPRESSION_DEPTH: usize = 64;
const MAX_VARIABLES: usize = 256;
/// The elements of arrays, and the entries of maps, in one value, however they are nested.
pub(super) const MAX_ELEMENTS: usize = 10_000;
const MAX_STRING_BYTES: usize = 20_000;
/// Enough for the deepest calls and the most deeply nested value that the limits above allow.
const STACK_BYTES: usize = 64 << 20;

/// A script's call of `reject`, with its reason. It ends the script like an error, but not the run.
#[derive(Debug, Clone)]
pub struct Rejection(pub String);

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Rejection {}

pub(super) struct Script {
    path: PathBuf,
    source: String,
    code: String,
    ast: AST,
}

impl Script {
    /// The source without comments and layout.
    pub fn code(&self) -> &str {
        &self.code
    }
}

/// All the scripts of a `[fitness]` table as one text, without comments and layout.
pub struct Code(String);

impl Code {
    pub fn of(settings: &Settings) -> Result<Self> {
        let paths = settings.script.iter().chain(settings.component.values().map(|component| &component.script));
        let compacted = paths.map(|path| Ok(Engine::new_raw().compact_script(files::read_text(path)?)? + ";"));
        compacted.collect::<Result<_>>().map(Self)
    }

    /// Whether a script has the word `name`.
    pub fn reads(&self, name: &str) -> bool {
        self.0.split(|c| !is_in_name(c)).any(|word| word == name)
    }

    /// Whether a script has the name `name`, but as a field or as a variable of its own.
    pub fn uses_builtin(&self, name: &str) -> bool {
        let mut own = self.0.match_indices(name).map(|(at, _)| (&self.0[..at], &self.0[at + name.len()..]));
        let is_word = |(before, after): &(&str, &str)| !before.ends_with(is_in_name) && !after.starts_with(is_in_name);
        let first = own.find(|around| is_word(around) && !around.0.ends_with(['.', '"']));
        first.is_some_and(|(before, _)| !["let ", "const ", "fn "].iter().any(|word| before.ends_with(word)))
    }

    /// A script that uses `tables` without naming one may read any.
    pub fn reads_table(&self, name: &str) -> bool {
        self.0.split("tables").skip(1).any(|rest| {
            let member = rest.strip_prefix('.').map(|rest| rest.trim_start_matches(is_in_name));
            member.is_none_or(|after| after.starts_with('(') || rest[1..rest.len() - after.len()] == *name)
        })
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub(super) struct Sandbox {
    engine: Engine,
}

impl Sandbox {
    pub fn new() -> Self {
        let mut engine = Engine::new();
        engine
            .set_max_operations(MAX_OPERATIONS)
            .set_max_call_levels(MAX_CALL_DEPTH)
            .set_max_expr_depths(MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_DEPTH)
            .set_max_variables(MAX_VARIABLES)
            .set_max_array_size(MAX_ELEMENTS)
            .set_max_map_size(MAX_ELEMENTS)
            .set_max_string_size(MAX_STRING_BYTES)
            .set_fail_on_invalid_map_property(true)
            .set_optimization_level(OptimizationLevel::None)
            .disable_symbol("eval")
            .on_print(|text| tracing::info!("fitness script: {text}"))
            .on_debug(|text, _, _| tracing::info!("fitness script: {text}"));
        let no_clock = || -> Result<(), Box<EvalAltResult>> { Err("scripts cannot sleep".into()) };
        engine.register_fn("sleep", move |_: i64| no_clock()).register_fn("sleep", move |_: f64| no_clock());
        let reject = |reason: &str| -> Result<(), Box<EvalAltResult>> {
            Err(EvalAltResult::ErrorTerminated(Dynamic::from(Rejection(reason.to_owned())), Position::NONE).into())
        };
        engine.register_fn("reject", reject).register_fn("reject", move || reject("no reason was given"));

        // Rhai does not count what a function pointer holds towards its size limits, so it may hold only numbers.
        engine.disable_symbol("curry");
        #[allow(deprecated, reason = "rhai marks this hook as volatile with a deprecation")]
        engine.on_var(|name, _, context| {
            let is_fixed_number = |value: &Dynamic| value.is_read_only() && (value.is_float() || value.is_int());
            match context.scope().get(name) {
                Some(value) if value.is_shared() && !is_fixed_number(value) => {
                    Err(format!("a closure can capture only constant numbers, not `{name}`; use a `for` loop").into())
                }
                _ => Ok(None),
            }
        });
        Self { engine }
    }

    /// A name that is neither in `variables` nor declared is an error, even on a branch that is rarely taken.
    pub fn compile(&mut self, path: &Path, variables: &[String]) -> Result<Script> {
        let source = files::read_text(path)?.replace("\r\n", "\n");
        let explain = |ParseError(kind, position): ParseError| {
            let hint = match &*kind {
                ParseErrorType::VariableUndefined(_) => Some(format!("a script can read {}", variables.join(", "))),
                _ => None,
            };
            located(path, &source, position, &kind.to_string(), hint)
        };
        let scope: Scope = variables.iter().map(|name| (name.as_str(), Dynamic::UNIT)).collect();
        let code = self.engine.set_strict_variables(false).compact_script(&source).map_err(explain)?;
        let ast = self.engine.set_strict_variables(true).compile_with_scope(&scope, &source).map_err(explain)?;
        Ok(Script { path: path.to_owned(), source, code, ast })
    }

    /// The script's result, which must be a finite number.
    pub fn run(&self, script: &Script, variables: &Map) -> Result<f64> {
        let evaluate = || {
            let mut scope = Scope::new();
            for (name, value) in variables {
                scope.push_constant_dynamic(name.as_str(), value.clone());
            }
            let result = self.engine.eval_ast_with_scope::<Dynamic>(&mut scope, &script.ast);
            number(script, variables, &result.map_err(|error| failure(script, variables, *error))?)
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, evaluate)?;
            thread.join().map_err(|_| anyhow!("the interpreter failed on {}", script.path.display()))?
        })
    }

    /// A component is raised to a power and multiplied, so zero would win every search and a negative has no power.
    pub fn run_component(&self, script: &Script, variables: &Map) -> Result<f64> {
        let value = self.run(script, variables)?;
        ensure!(
            value > 0.0,
            "{} gave {value} for {}, but a component must be above zero\nhint: for a penalty, give `1.0 + penalty`",
            script.path.display(),
            variables["genome"]
        );
        Ok(value)
    }
}

fn number(script: &Script, variables: &Map, result: &Dynamic) -> Result<f64> {
    let (path, genome) = (script.path.display(), &variables["genome"]);
    match result.as_float().or_else(|_| result.as_int().map(|int| int as f64)) {
        Ok(value) if value.is_finite() => Ok(value),
        Ok(value) => bail!("{path} gave {value} for {genome}, not a finite number"),
        Err("()") => bail!("{path} gave no result for {genome}\nhint: end the script with an expression, such as `mb`"),
        Err(kind) => bail!("{path} gave a value of type {kind} for {genome}, not a number"),
    }
}

fn failure(script: &Script, variables: &Map, mut error: EvalAltResult) -> anyhow::Error {
    let mut position = error.take_position();
    while let EvalAltResult::ErrorInFunctionCall(_, _, inner, _) = error {
        error = *inner;
        position = Some(error.take_position()).filter(|inner| !inner.is_none()).unwrap_or(position);
    }
    if let EvalAltResult::ErrorTerminated(token, _) = &error
        && let Some(rejection) = token.clone().try_cast::<Rejection>()
    {
        return rejection.into();
    }
    let hint = match &error {
        EvalAltResult::ErrorTooManyOperations(_) => Some(format!("a script may take {MAX_OPERATIONS} operations")),
        EvalAltResult::ErrorStackOverflow(_) => Some(format!("calls may nest {MAX_CALL_DEPTH} deep")),
        EvalAltResult::ErrorDataTooLarge(..) => {
            Some(format!("a value may hold {MAX_ELEMENTS} elements and {MAX_STRING_BYTES} bytes of text"))
        }
        EvalAltResult::ErrorFunctionNotFound(call, _)
            if call.contains("()") && variables.get("roll").is_some_and(Dynamic::is_unit) =>
        {
            Some("`roll` is `()`, since this data has no roll labels; write `roll ?? 0.0`".to_owned())
        }
        _ => None,
    };
    located(&script.path, &script.source, position, &format!("{error}, for {}", variables["genome"]), hint)
}

/// An error that shows the script's line.
fn located(path: &Path, source: &str, position: Position, message: &str, hint: Option<String>) -> anyhow::Error {
    let path = path.display().to_string();
    let hint = hint.map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
    let Some(line) = position.line() else { return anyhow!("{path}: {message}{hint}") };
    let line_start: usize = source.split_inclusive('\n').take(line - 1).map(str::len).sum();
    let column = position.position().unwrap_or(1).saturating_sub(1);
    let offset = source[line_start..].char_indices().nth(column).map_or(source.len(), |(at, _)| line_start + at);
    let offset = offset.min(source.trim_end().len());
    let snippet = Snippet::source(source).path(&path).annotation(AnnotationKind::Primary.span(offset..offset));
    anyhow!("{}{hint}", Renderer::plain().render(&[Level::ERROR.no_name().primary_title(message).element(snippet)]))
}
