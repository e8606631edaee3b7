//! Results and models that released versions wrote. `ENGINE_RELEASED_DIR` has a folder of samples for each version.

use std::fs;
use std::path::PathBuf;

use engine::results::{Results, Row};
use serde_json::Value;

use crate::common::{Project, assert_mentions, succeeded};

#[test]
#[ignore = "needs ENGINE_RELEASED_DIR"]
fn released_results_and_models_open_report_and_predict_as_they_did() {
    let versions = fs::read_dir(std::env::var_os("ENGINE_RELEASED_DIR").unwrap()).unwrap();
    let versions: Vec<PathBuf> = versions.map(|entry| entry.unwrap().path()).collect();
    assert!(!versions.is_empty());
    for version in versions {
        let project = Project::empty();
        succeeded(project.inside("cp").arg("-r").arg(version.join(".")).arg(".").output().unwrap());

        let tables = Results::read(&project.path("search")).unwrap().tables;
        let (test, prediction) = (&tables.tests[0], &tables.predictions[0]);
        assert!(tables.summary[0].val_error > 0.0 && test.number("zero_mae").is_some());
        assert!(prediction.number("true_roll").is_some() && prediction.number("roll").is_some());
        project.ok("report search");
        assert_mentions(&project.read("search/report.html"), &[&test.genome, &format!("{:.2}", test.error)]);
        project.ok("report few-shot");
        assert_mentions(&project.read("few-shot/report.html"), &["ridge"]);
        let again = project.json("eval search/models/model-001.safetensors test.toml");
        // Rendered heads differ between versions, so the answers are compared below, on saved crops.
        assert_eq!(again["n"].as_u64(), Some(test.n as u64), "{again} and {test:?}");

        for (name, model) in [("search", "search/best"), ("few-shot", "few-shot/best"), ("adapted", "adapted")] {
            let printed = project.ok(&format!("predict {model}.safetensors crops --cropped --f32 --json"));
            let expected = project.read(&format!("expected-{name}.jsonl"));
            assert_eq!(printed.lines().count(), expected.lines().count());
            for lines in printed.lines().zip(expected.lines()) {
                let [new, old] = [lines.0, lines.1].map(|line| serde_json::from_str::<Value>(line).unwrap());
                assert_eq!(new["source"], old["source"]);
                for angle in ["yaw", "pitch", "roll"] {
                    let [new, old] = [&new, &old].map(|row| row["faces"][0][angle].as_f64().unwrap());
                    assert!((new - old).abs() < 0.01, "{name}: {angle} is {new}, and was {old}");
                }
            }
            project.ok(&format!("export {model}.safetensors --onnx {name}.onnx"));
        }
    }
}
