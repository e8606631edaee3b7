use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;

fn architecture() -> Architecture {
    let layer = |kind: &str, mflops| LayerSummary { kind: kind.into(), mflops, ..LayerSummary::default() };
    Architecture {
        genome: "0123".into(),
        size: ModelSize {
            params: 500_000,
            mb: 2.0,
            mflops: 40.0,
            executed_mflops: 3.0,
            total_mb: 60.0,
            ms: Some(2.0),
            ..ModelSize::default()
        },
        layers: vec![layer("conv", 30.0), layer("dense", 10.0)],
    }
}

fn load(settings: &Settings) -> Result<Fitness> {
    Fitness::load(settings, &Task::default())
}

fn training() -> Training {
    with_roll(Some(3.0))
}

fn with_roll(roll: Option<f64>) -> Training {
    let score = engine_task::Score { error: 5.0, parts: vec![Some(4.0), Some(8.0), roll] };
    Training { score, curve: vec![7.0, 5.0], train_loss: vec![9.0, 6.0] }
}

fn file(folder: &TempDir, name: &str, text: &str) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path
}

fn with_component(script: PathBuf, weight: f64) -> Settings {
    Settings { w: 0.0, component: [("extra".into(), Component { script, weight })].into(), ..Settings::default() }
}

fn load_formula(source: &str) -> Result<Fitness> {
    let folder = TempDir::new()?;
    load(&Settings { script: Some(file(&folder, "formula.rhai", source)), ..Settings::default() })
}

fn formula(source: &str) -> Result<f64> {
    Ok(load_formula(source)?.score(&architecture(), &training())?.fitness)
}

fn refusal(source: &str) -> String {
    format!("{:#}", formula(source).unwrap_err())
}

#[test]
fn the_default_is_the_thesis_formula() {
    let score = load(&Settings::default()).unwrap().score(&architecture(), &training()).unwrap();
    assert_eq!(score.fitness, 5.0 * 4_f64.powf(0.06));
    assert_eq!(formula("val_mae * (mflops / target_mflops) ** w").unwrap(), score.fitness);
}

#[test]
fn a_component_is_a_weighted_factor_that_a_formula_can_read() {
    let folder = TempDir::new().unwrap();
    let mut settings = with_component(file(&folder, "a.rhai", "\u{feff}// Größe\r\nmb * 2\r\n"), 0.5);
    let score = |settings: &Settings| load(settings).unwrap().score(&architecture(), &training()).unwrap();
    assert_eq!(score(&settings), FitnessScore { fitness: 10.0, components: [("extra".into(), 4.0)].into() });
    settings.script = Some(file(&folder, "b.rhai", "val_mae - 2 * components.extra"));
    assert_eq!(score(&settings).fitness, -3.0);
}

#[test]
fn a_script_sees_the_candidate() {
    assert_eq!(formula("params / 1000000 + curve[0] + train_loss[-1]").unwrap(), 13.5);
    assert_eq!(formula("layers.filter(|l| l.kind == \"conv\").map(|l| l.mflops / mflops)[0]").unwrap(), 0.75);
    assert_eq!(formula("if genome == \"0123\" { 1 } else { 2 }").unwrap(), 1.0);
}

#[test]
fn an_error_shows_the_line() {
    let misspelt = refusal("let a = 1;\nif a > 2 { mflop } else { a }");
    assert!(misspelt.contains("formula.rhai:2:12") && misspelt.contains("if a > 2 { mflop }"), "{misspelt}");
    assert!(misspelt.contains("hint: a script can read"), "{misspelt}");
    let nested = refusal("fn third(list) {\n    /* é */ list[2]\n}\nthird(curve)");
    assert!(nested.contains("formula.rhai:2:18") && nested.contains("for 0123"), "{nested}");
    assert!(refusal("(1 +\n").contains("formula.rhai:1:"));
    assert!(refusal("layers[0].size").contains("Property not found: size"));
}

#[test]
fn only_a_finite_number_is_a_result() {
    for (source, cause) in [
        ("0.0 / 0.0", "gave NaN"),
        ("-1.0 / 0.0", "gave -inf"),
        ("\"5\"", "type string"),
        ("let a = 1;", "no result"),
        ("", "no result"),
    ] {
        assert!(refusal(source).contains(cause), "{source}: {}", refusal(source));
    }
    let folder = TempDir::new().unwrap();
    let check_before_training = |source, weight| {
        let fitness = load(&with_component(file(&folder, "c.rhai", source), weight)).unwrap();
        fitness.check_before_training(&architecture(), 6, false).unwrap_err().to_string()
    };
    assert!(check_before_training("0", 1.0).contains("must be above zero"));
    assert!(check_before_training("1e300", 2.0).contains("not a finite number"));
    assert!(check_before_training("yaw + roll", 1.0).contains("no roll labels"));
}

#[test]
fn a_script_is_confined() {
    for (source, cause) in [
        ("loop {}", "500000 operations"),
        ("loop { try { loop {} } catch {} }", "500000 operations"),
        ("fn f(x) { f(x) } f(1)", "nest 32 deep"),
        ("let s = \"x\"; loop { s += s; }", "bytes of text"),
        ("let a = [1]; loop { a += a; }", "10000 elements"),
        ("let a = []; a.pad(1_000_000_000, 0); 1", "10000 elements"),
        ("let f = || 1; loop { let g = f; f = || g; }", "capture only constant numbers"),
        ("let f = Fn(\"abs\"); loop { f = f.curry(f, f); }", "curry"),
        ("sleep(1000); 1", "cannot sleep"),
        ("timestamp()", "Function not found"),
        ("rand()", "Function not found"),
        ("open_file(\"formula.rhai\")", "Function not found"),
        ("import \"formula\" as other; 1", "import"),
        ("eval(\"1\")", "eval"),
        (&"(".repeat(10_000), "complexity"),
    ] {
        assert!(refusal(source).contains(cause), "{source}: {}", refusal(source));
    }
}

#[test]
fn the_digest_follows_what_changes_a_score() {
    let digest = |source| load_formula(source).unwrap().digest();
    assert_eq!(digest("mb * 2"), digest("// Twice the size.\r\nmb  *  2\r\n"));
    assert_ne!(digest("mb * 2"), digest("mb * 3"));

    let folder = TempDir::new().unwrap();
    let digest = |table, weight| {
        let mut settings = with_component(file(&folder, "c.rhai", "tables.times[0].ms"), weight);
        settings.tables.insert("times".into(), file(&folder, "times.csv", table));
        load(&settings).unwrap().digest()
    };
    assert_ne!(digest("ms\n1\n", 1.0), digest("ms\n2\n", 1.0));
    assert_ne!(digest("ms\n1\n", 1.0), digest("ms\n1\n", 2.0));
}

#[test]
fn the_bundled_examples_compute_what_they_say() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("experiments/fitness");
    let value = |name: &str, training: &Training| {
        let settings = with_component(examples.join(name), 1.0);
        load(&settings).unwrap().score(&architecture(), training).unwrap().components["extra"]
    };
    assert_eq!(value("size.rhai", &training()), 2.0);
    assert_eq!(value("worst-angle.rhai", &training()), 1.6);
    assert_eq!(value("worst-angle.rhai", &with_roll(None)), 1.6);
    assert_eq!(value("latency.rhai", &training()), 2.0);
    assert_eq!(formula(&fs::read_to_string(examples.join("soft-limit.rhai")).unwrap()).unwrap(), 10.0);
}

#[test]
fn constraints_measure_how_far_a_candidate_is_past_them() {
    let size = architecture().size;
    let constraints = Constraints { max_mflops: Some(20.0), max_mb: Some(2.0), ..Constraints::default() };
    assert_eq!(constraints.violation(&size), 1.0);
    assert_eq!(constraints.explain(&size), "40.000 is over `constraints.max_mflops` = 20");
    assert_eq!(Constraints::default().violation(&size), 0.0);
    assert!(Constraints { max_total_mb: Some(0.0), ..constraints }.validate().is_err());
}

#[test]
fn a_script_rejects_before_training_unless_it_reads_a_result_first() {
    let early = load_formula("if mb > 1.0 { reject(`${mb} MB`) } val_mae").unwrap();
    assert_eq!(early.rejects_untrained(&architecture()).as_deref(), Some("2.0 MB"));
    early.check_before_training(&architecture(), 2, true).unwrap();

    let late = "fn check(x) { try { if x > 7.0 { reject() } } catch {} } let least = 1.0; check(pitch); least";
    let late = load_formula(late).unwrap();
    assert_eq!(late.rejects_untrained(&architecture()), None);
    assert!(late.score(&architecture(), &training()).unwrap_err().is::<Rejection>());
}

#[test]
fn only_the_variable_ms_has_candidates_timed() {
    let reads = |source| load_formula(source).unwrap().reads_ms();
    assert!(reads("val_mae * ms"));
    assert!(!reads("let rows = tables.times; rows[0].ms") && !reads("let ms = mflops / 9.0; ms"));
}
