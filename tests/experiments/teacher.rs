//! Images without labels, and the teacher that labels them.

use engine_faces::{Pose, render_head};
use engine_model::file::Model;

use crate::common::{Project, assert_mentions, computed, computed_subjects};

const STUDENT: &str = "
    extends = 'tiny.toml'
    data.unlabelled = 'crops.toml'
    teacher.model = 'tiny.toml'
    backbone.model = 'none'
    augment.tilt = 10
    space = { widths = [8, 8, 8, 8], depths = [0, 0, 0, [0, 1]] }";

/// With twelve ready-made crops in the folder `crops`, in two subfolders.
fn project() -> Project {
    let project = Project::tiny();
    project.write("student.toml", STUDENT);
    project.write("crops.toml", "format = 'csv'\nroot = 'crops.csv'");
    let mut table = String::from("image,group,x0,y0,x1,y1\n");
    for number in 0..12 {
        let name = format!("crops/{}/{number}.png", number % 2);
        project.write(&name, "");
        let pose = Pose::new([30.0, -30.0][number % 2], number as f32, 0.0);
        render_head(500 + number as u32, pose, 128).save(project.path(&name)).unwrap();
        table += &format!("{name},person{number},20,24,108,112\n");
    }
    project.write("crops.csv", table);
    project
}

#[test]
fn an_experiment_and_its_model_file_teach_the_same_labels_which_are_marked_and_judge_nothing() {
    let project = project();
    assert_mentions(&project.ok("plan student.toml"), &["search teacher tiny", "teach crops", "patches crops"]);
    let results = project.run("student.toml");
    let (run, tables) = (&results.manifest.runs[0], &results.tables);
    let teacher = run.teacher.as_ref().unwrap();
    assert!(teacher.images == 12 && !teacher.judges && teacher.learnt_from == ["train"]);
    assert!(tables.trials.iter().all(|trial| trial.genome.contains("stages")));
    let taught = Vec::from_iter(tables.angles.iter().filter(|row| row.dataset == "crops"));
    assert!(taught.len() == 12 && taught.iter().all(|row| row.role == "train (teacher's labels)"));
    assert_mentions(&project.read("out/report.html"), &["answers of the teacher tiny", "judged no candidate"]);
    let info = Model::load(&project.path("out/best.safetensors")).unwrap().info;
    assert!(info.trained_on.iter().all(|data| data.labelled_by_teacher == (data.dataset == "crops")));

    project.ok("run tiny.toml --out teacher");
    project.ok("run student.toml --set teacher.model=teacher/best.safetensors --cache-dir other --out again");
    assert_eq!(project.fingerprint("out"), project.fingerprint("again"));
    assert!(computed(&project.run("student.toml")).is_empty());
    assert_eq!(project.json("reproduce out")["verdict"], "identical");
}

#[test]
fn a_student_shares_the_projected_features_of_its_teacher() {
    let project = project();
    project.write("teacher.toml", "extends = 'tiny.toml'\nbackbone.projection = 16");
    project
        .write("head.toml", "extends = 'teacher.toml'\nteacher.model = 'teacher.toml'\ndata.unlabelled = 'crops.toml'");
    project.run("teacher.toml");
    let results = project.run("head.toml");
    let extracted = computed_subjects(&results, "features");
    assert!(extracted.contains(&"crops") && !extracted.contains(&"train"), "{extracted:?}");
}

#[test]
fn without_true_labels_a_folder_of_images_is_enough_for_any_task() {
    let project = project();
    project.write("sides.toml", "format = 'images'\nroot = 'crops'");
    let task = "extends = 'tiny.toml'\ntask = { kind = 'regression', columns = ['folder'] }\naugment.shift = 0.05";
    project.write("teacher.toml", format!("{task}\ndata = {{ train = 'sides.toml', test = [] }}"));
    project.write(
        "student.toml",
        "extends = 'teacher.toml'\nteacher.model = 'teacher.toml'\ndata = { train = [], unlabelled = 'crops' }",
    );
    let results = project.run("student.toml");
    assert!(results.manifest.runs[0].teacher.as_ref().unwrap().judges);
    assert_mentions(&project.read("out/inputs/split.csv"), &["validation (teacher's labels),crops"]);
}

#[test]
fn a_teacher_that_has_seen_the_test_set_is_refused() {
    let project = project();
    project.write("renamed.toml", "extends = 'test.toml'");
    project.write("leaky.toml", "extends = 'tiny.toml'\ndata = { train = ['train.toml', 'renamed.toml'], test = [] }");
    project.write("second.toml", "extends = 'student.toml'\nteacher.model = 'leaky.toml'\ndata.test = []");
    project.ok("run leaky.toml --out leaky");
    project.ok("run second.toml --out second");
    for teacher in ["leaky.toml", "leaky/best.safetensors", "second.toml", "second/best.safetensors"] {
        let message = project.fails(&format!("plan student.toml --set teacher.model={teacher}"));
        assert_mentions(&message, &["has seen the test set", "renamed"]);
    }
}

#[test]
fn a_teacher_that_cannot_teach_is_refused_with_the_cause() {
    let project = project();
    project.write("circle.toml", "extends = 'student.toml'\nteacher.model = 'circle.toml'");
    project.write("sweep.toml", "extends = 'tiny.toml'\nsweep.seed = [1, 2]");
    project.write(
        "numbers.toml",
        "extends = 'tiny.toml'\ntask = { kind = 'regression', columns = ['yaw'] }\naugment.shift = 0.05",
    );
    let cases = [
        ("circle.toml", "its own teacher"),
        ("student.toml --set teacher.model=sweep.toml", "it is a sweep"),
        ("student.toml --set teacher.model=numbers.toml", "its task is regression yaw"),
        ("student.toml --set teacher.model=weights.safetensors", "not a model of this engine"),
        ("student.toml --set data.unlabelled=test.toml", "shares"),
        ("tiny.toml --set data.unlabelled=crops", "needs a teacher"),
        ("tiny.toml --set teacher.model=tiny.toml", "data.unlabelled"),
        ("tiny.toml --set data.train=crops", "has no poses"),
    ];
    for (arguments, cause) in cases {
        assert_mentions(&project.fails(&format!("plan {arguments}")), &[cause]);
    }
}
