//! Tables and figures in a two-column article.

use std::fs;

use serde_json::json;

use crate::common::{Project, succeeded};
use crate::folders::{Folder, search};

/// Compiles all tables and figures of a folder at their own size, and gives the article's text.
fn typeset(project: &Project, folder: &str) -> String {
    let files = |kind: &str, ending: &str| {
        let names = fs::read_dir(project.path(&format!("{folder}/{kind}"))).unwrap();
        let names = names.map(|entry| format!("{folder}/{kind}/{}", entry.unwrap().file_name().display()));
        names.filter(|name| name.ends_with(ending)).collect::<Vec<_>>()
    };
    let mut article = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}".to_owned();
    for table in files("tables", ".tex") {
        assert!(!project.read(&table).contains("box{"), "{table} is scaled");
        article += &format!("\\input{{{table}}}\\clearpage\n");
    }
    for figure in files("figures", ".pdf") {
        article += &format!("\\begin{{figure}}\\includegraphics{{{figure}}}\\caption{{A figure.}}\\end{{figure}}\n");
    }
    project.write("article.tex", article + r"\end{document}");
    let run = |program, arguments: &[&str]| project.inside(program).args(arguments).output().unwrap();
    let compiled = run("pdflatex", &["-interaction=nonstopmode", "article.tex"]);
    let log = String::from_utf8_lossy(&fs::read(project.path("article.log")).unwrap()).into_owned();
    let faults = ["Overfull", "Float too large", "pdfTeX warning", "Missing character"];
    assert!(compiled.status.success() && !faults.iter().any(|fault| log.contains(fault)), "{log}");
    let fonts = succeeded(run("pdffonts", &["article.pdf"]));
    assert!(fonts.lines().skip(2).all(|font| font.contains(" yes ")) && fonts.contains("DejaVu"), "{fonts}");
    succeeded(run("pdftotext", &["article.pdf", "-"]))
}

#[test]
#[ignore = "needs pdflatex with booktabs, and poppler"]
fn the_ablation_of_w_and_the_optimiser_study_fit_a_two_column_article() {
    let project = Project::tiny();
    let small = "--set data.train=train.toml --set data.test=test.toml --set input.size=32 --set augment.views=1 \
                 --set backbone.model=resnet18 --set backbone.layer=layer2 --set backbone.weights=weights.safetensors \
                 --set train.epochs=1 --set final.epochs=1 --set optimizer.budget=12";
    let studies = [
        ("ablation-w", "", "the weight of FLOPs"),
        ("thesis/optimizers", "--set space.flops_multipliers=[1,2]", "of each optimiser"),
    ];
    for (file, smaller, caption) in studies {
        let mut command = project.command(&format!("run {small} {smaller} --out out"));
        succeeded(command.arg(format!("{}/experiments/{file}.toml", env!("CARGO_MANIFEST_DIR"))).output().unwrap());
        let text = typeset(&project, "out");
        assert!(text.contains(caption) && text.contains("Samples trained on"), "{text}");
    }
}

#[test]
#[ignore = "needs pdflatex with booktabs, and poppler"]
fn tables_too_wide_or_too_long_for_a_page_go_on_in_further_floats() {
    let mut folder = Folder::new("anything");
    for (case, repeat) in (0..12).flat_map(|case| (0..2).map(move |repeat| (case, repeat))) {
        let mut trials = search(3, 3 * case + repeat, 0.0);
        for trial in &mut trials {
            trial.genome += ",layout=compact,stem_width=48,middle_width=64,last_width=96,layer=B8";
            trial.mflops *= 1000.0;
        }
        folder.run(
            &[("case", json!(format!("WIDE & long_name {case}, which says much of what #{case} is about")))],
            trials,
        );
        for set in ["aflw2000", "biwi", "a_dataset_with_a_very_long_name"] {
            folder.test(set, 3, |person, yaw| 100.0 + yaw + (person * repeat * case) as f64);
        }
    }
    let project = Project::empty();
    folder.write(&project.path("out"));
    project.ok("report out --by glasses");
    assert!(typeset(&project, "out").contains("Continued."));
}
