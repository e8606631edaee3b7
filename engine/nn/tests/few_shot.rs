//! The learner, its meta-gradient and the adapters, against independent references.

use std::f32::consts::PI;
use std::io::Write;
use std::process::{Command, Stdio};

use engine_nn::few_shot::{self, Batch, Correction, Cut, DenseLayer, Descent, Learner, Maml, Matrix, MetaTask, Order};
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::Shape;
use engine_nn::simd::Isa;
use engine_nn::weights::Model;
use engine_nn::{Device, train};
use engine_task::random;
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use serde_json::{Value, json};

/// Odd widths, which fill vectors and tiles only in part.
const WIDTHS: [usize; 4] = [21, 83, 35, 3];
const DESCENT: Descent = Descent { steps: 3, rate: 0.2 };

fn isa() -> Isa {
    Isa::available()[0]
}

fn matrix(rng: &mut ChaCha8Rng, rows: usize, columns: usize) -> Matrix {
    Matrix::from_rows(columns, (0..rows).map(|_| (0..columns).map(|_| rng.random_range(-1.0..1.0)).collect::<Vec<_>>()))
}

/// Tasks in which some targets have no label.
fn tasks(count: usize) -> Vec<MetaTask> {
    let mut rng = random::stream(1, "tasks");
    let mut batch = |rows| {
        let mut targets = matrix(&mut rng, rows, 3);
        targets.row_mut(1)[2] = f32::NAN;
        Batch { inputs: matrix(&mut rng, rows, WIDTHS[0]), targets }
    };
    (0..count).map(|_| MetaTask { support: batch(7), query: batch(4) }).collect()
}

fn flat(layers: &[DenseLayer]) -> Vec<f64> {
    layers.iter().flat_map(|layer| [layer.weight.to_vec(), layer.bias.to_vec()]).flatten().map(f64::from).collect()
}

fn meta_gradient(isa: Isa, order: Order, tasks: &[MetaTask]) -> (f32, Vec<f64>) {
    let (loss, gradient) = Maml::new(Learner::random(isa, &WIDTHS, 0), DESCENT, order, 0.0).gradient(tasks);
    (loss, flat(&gradient))
}

fn relative_distance(actual: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let squares: f64 = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (squares / expected.iter().map(|value| value * value).sum::<f64>()).sqrt()
}

/// The loss and its gradient in double precision, written plainly on flat weights.
fn plain_pass(weights: &[f64], batch: &Batch) -> (f64, Vec<f64>) {
    let labelled = batch.targets.iter().flatten().filter(|target| !target.is_nan()).count() as f64;
    let (mut loss, mut gradient) = (0.0, vec![0.0; weights.len()]);
    for (input, targets) in batch.inputs.iter().zip(batch.targets.iter()) {
        let (mut values, mut start, mut layers) =
            (input.iter().map(|&x| f64::from(x)).collect::<Vec<_>>(), 0, Vec::new());
        for &width in &WIDTHS[1..] {
            let floor = if start == 0 { f64::MIN } else { 0.0 };
            let inputs: Vec<_> = values.iter().map(|value| value.max(floor)).chain([1.0]).collect();
            let output = |unit| inputs.iter().enumerate().map(|(row, x)| x * weights[start + row * width + unit]).sum();
            values = (0..width).map(output).collect();
            let size = inputs.len() * width;
            layers.push((start, inputs));
            start += size;
        }
        let residual = |(output, target): (&f64, &f32)| if target.is_nan() { 0.0 } else { output - f64::from(*target) };
        let residuals: Vec<_> = values.iter().zip(targets).map(residual).collect();
        loss += residuals.iter().map(|residual| residual * residual / labelled).sum::<f64>();
        let mut errors: Vec<_> = residuals.iter().map(|residual| 2.0 * residual / labelled).collect();
        for (start, inputs) in layers.into_iter().rev() {
            let mut earlier = vec![0.0; inputs.len()];
            for (row, unit) in (0..inputs.len()).flat_map(|row| (0..errors.len()).map(move |unit| (row, unit))) {
                let at = start + row * errors.len() + unit;
                gradient[at] += inputs[row] * errors[unit];
                earlier[row] += if inputs[row] > 0.0 { weights[at] * errors[unit] } else { 0.0 };
            }
            earlier.pop();
            errors = earlier;
        }
    }
    (loss, gradient)
}

fn plain_adapted(weights: &[f64], support: &Batch) -> Vec<f64> {
    (0..DESCENT.steps).fold(weights.to_vec(), |weights, _| {
        let slopes = plain_pass(&weights, support).1;
        weights.iter().zip(slopes).map(|(weight, slope)| weight - f64::from(DESCENT.rate) * slope).collect()
    })
}

#[test]
fn the_meta_gradient_matches_finite_differences() {
    let (tasks, weights) = (tasks(2), flat(Learner::random(isa(), &WIDTHS, 0).layers()));
    let loss_at = |index: usize, shift: f64| {
        let mut weights = weights.clone();
        weights[index] += shift;
        tasks.iter().map(|task| plain_pass(&plain_adapted(&weights, &task.support), &task.query).0 / 2.0).sum::<f64>()
    };
    // The stride meets every weight and bias tensor but the last bias.
    let probed: Vec<_> = (0..weights.len()).step_by(17).chain(weights.len() - 3..weights.len()).collect();
    let expected: Vec<_> = probed.iter().map(|&index| (loss_at(index, 1e-7) - loss_at(index, -1e-7)) / 2e-7).collect();
    let distance = |isa, order| {
        let gradient = meta_gradient(isa, order, &tasks).1;
        relative_distance(&probed.iter().map(|&index| gradient[index]).collect::<Vec<_>>(), &expected)
    };
    for isa in Isa::available() {
        assert!(distance(isa, Order::Second) < 1e-5, "{}: {}", isa.name, distance(isa, Order::Second));
        assert!(distance(isa, Order::First) > 0.1, "these tasks must tell the two orders apart");
    }
}

#[test]
fn adaptation_is_plain_gradient_descent_and_first_order_stops_there() {
    let (tasks, learner) = (tasks(1), Learner::random(isa(), &WIDTHS, 0));
    let expected = plain_adapted(&flat(learner.layers()), &tasks[0].support);
    assert!(relative_distance(&flat(learner.adapt(&tasks[0].support, DESCENT).merged().layers()), &expected) < 1e-6);
    let gradient = meta_gradient(isa(), Order::First, &tasks).1;
    assert!(relative_distance(&gradient, &plain_pass(&expected, &tasks[0].query).1) < 1e-5);
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON"]
fn both_orders_match_pytorch() {
    let (tasks, learner) = (tasks(6), Learner::random(isa(), &WIDTHS, 0));
    let rows = |matrix: &Matrix| json!(matrix.iter().collect::<Vec<_>>());
    let weights: Vec<_> = learner.layers().iter().flat_map(|layer| [rows(&layer.weight), rows(&layer.bias)]).collect();
    let parts: [fn(&MetaTask) -> &Matrix; 4] = [
        |task| &task.support.inputs,
        |task| &task.support.targets,
        |task| &task.query.inputs,
        |task| &task.query.targets,
    ];
    let data = parts.map(|part| tasks.iter().map(|task| rows(part(task))).collect::<Vec<_>>());
    for order in [Order::First, Order::Second] {
        let Descent { steps, rate } = DESCENT;
        let case = json!({ "weights": weights, "data": data, "steps": steps, "rate": rate, "second_order": order == Order::Second });
        let mut peer = Command::new(std::env::var("ENGINE_TEST_PYTHON").unwrap())
            .args([concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/peers/torch_maml.py"), "gradient"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        peer.stdin.take().unwrap().write_all(case.to_string().as_bytes()).unwrap();
        let answer: Value = serde_json::from_slice(&peer.wait_with_output().unwrap().stdout).unwrap();
        let expected: Vec<f64> = serde_json::from_value(answer["gradient"].clone()).unwrap();
        let (loss, gradient) = meta_gradient(isa(), order, &tasks);
        assert!((f64::from(loss) - answer["loss"].as_f64().unwrap()).abs() < 1e-5);
        assert!(relative_distance(&gradient, &expected) < 1e-5, "{order:?}");
    }
}

#[test]
fn the_number_of_threads_changes_nothing() {
    let tasks = tasks(19);
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| meta_gradient(isa(), Order::Second, &tasks))
    });
    assert_eq!(one, three);
}

/// The regression task of Finn, Abbeel and Levine: ten points of a sine wave of unknown amplitude and phase.
fn sinusoids(rng: &mut ChaCha8Rng, count: usize) -> Vec<MetaTask> {
    let task = |_| {
        let (amplitude, phase) = (rng.random_range(0.1..5.0), rng.random_range(0.0..PI));
        let [support, query] = [(); 2].map(|()| {
            let points: [f32; 10] = std::array::from_fn(|_| rng.random_range(-5.0..5.0));
            let column = |values: [f32; 10]| Matrix::from_rows(1, values.chunks(1));
            Batch { inputs: column(points), targets: column(points.map(|x| amplitude * (x - phase).sin())) }
        });
        MetaTask { support, query }
    };
    (0..count).map(task).collect()
}

#[test]
fn maml_learns_the_sinusoid_task() {
    let mut rng = random::stream(0, "sinusoids");
    let unseen = sinusoids(&mut rng, 200);
    let mut loss_after = |trained_steps, steps| {
        let descent = Descent { steps: trained_steps, rate: 0.01 };
        let mut maml = Maml::new(Learner::random(isa(), &[1, 40, 40, 1], 0), descent, Order::Second, 3e-3);
        (0..3000).for_each(|_| _ = maml.step(&sinusoids(&mut rng, 25)));
        let loss =
            |task: &MetaTask| maml.learner().adapt(&task.support, Descent { steps, ..descent }).loss(&task.query);
        unseen.iter().map(loss).sum::<f32>() / unseen.len() as f32
    };
    // Without an inner step, meta-training is ordinary training on all tasks: the paper's baseline.
    let (meta_trained, pretrained) = (loss_after(1, 5), loss_after(0, 5));
    println!("mean squared error after 5 steps: {meta_trained} from MAML, {pretrained} from pretraining");
    assert!(meta_trained < 0.5 && pretrained > 3.0 * meta_trained, "{meta_trained} against {pretrained}");
}

#[test]
fn a_rate_over_the_sensitivity_is_the_share_of_a_lone_error_that_a_step_removes() {
    let (learner, mut rng) = (Learner::random(isa(), &WIDTHS[..2], 0), random::stream(0, "lone"));
    let lone = Batch { inputs: matrix(&mut rng, 1, WIDTHS[0]), targets: matrix(&mut rng, 1, WIDTHS[1]) };
    let loss =
        |share: f32| learner.adapt(&lone, Descent { steps: 1, rate: share / learner.sensitivity(&lone) }).loss(&lone);
    assert!((loss(0.25) / loss(0.0) - 0.75 * 0.75).abs() < 1e-4);
}

fn run(model: &Model, inputs: &[f32]) -> Vec<f32> {
    model.validate().unwrap();
    Runner::new(model, &Device::Cpu(isa()), Precision::F32).unwrap().run(inputs).unwrap().remove(0)
}

fn assert_close(actual: &[f32], expected: &[[f32; 3]], tolerance: f32) {
    assert_eq!(actual.len(), 3 * expected.len());
    for (actual, expected) in actual.iter().zip(expected.as_flattened()) {
        assert!((actual - expected).abs() < tolerance, "{actual} is not {expected}");
    }
}

#[test]
fn a_head_with_its_adapted_learner_computes_what_the_learner_does() {
    let shape = Shape::new(4, 4, 8);
    let head = train::initial_model(&few_shot::network(shape, &[6, 10], &[20, 12]), 0);
    assert!(Cut::new(&head, 4).is_err());
    let (cut, maps) =
        (Cut::new(&head, 2).unwrap(), matrix(&mut random::stream(0, "maps"), 6, shape.elements()).to_vec());
    let latents = run(&cut.encoder(), &maps);
    let batch = cut.batch(latents.chunks(20).map(|latent| (latent, [3.0, -2.0, f32::NAN])));
    let learner = cut.learner(isa()).unwrap();
    assert_close(&run(&head, &maps), &cut.angles(&learner.predict(&batch.inputs)), 1e-4);
    let adapted = learner.adapt(&batch, DESCENT);
    assert_close(&run(&cut.joined(&adapted.merged()), &maps), &cut.angles(&adapted.predict(&batch.inputs)), 1e-4);
}

#[test]
fn ridge_learns_an_offset_and_a_stretch_and_leaves_an_unlabelled_angle() {
    let mut rng = random::stream(0, "poses");
    let answered: Vec<[f32; 3]> = (0..60).map(|_| std::array::from_fn(|_| rng.random_range(-50.0..50.0))).collect();
    let truth = |[yaw, pitch, roll]: [f32; 3]| [yaw + 8.0, 1.2 * pitch, roll];
    let labels: Vec<_> = answered.iter().map(|&pose| [truth(pose)[0], truth(pose)[1], f32::NAN]).collect();
    let correction = Correction::fit(&answered, &labels, 0.01);
    let unseen = [[0.0, 0.0, 5.0], [30.0, -35.0, -20.0], [-20.0, 25.0, 0.0]];
    assert_close(unseen.map(|pose| correction.apply(pose)).as_flattened(), &unseen.map(truth), 0.3);
}

#[test]
fn a_head_with_corrections_computes_what_they_do() {
    let mut head = train::initial_model(&few_shot::network(Shape::new(1, 1, 8), &[], &[16]), 0);
    let inputs: Vec<_> = matrix(&mut random::stream(0, "maps"), 12, 8).to_vec().iter().map(|x| 100.0 * x).collect();
    for shift in [6.0, -4.0] {
        let answered = run(&head, &inputs).as_chunks::<3>().0.to_vec();
        let truths: Vec<_> = answered[..5].iter().map(|pose| pose.map(|angle| 0.8 * angle + shift)).collect();
        let correction = Correction::fit(&answered[..5], &truths, 0.5);
        head = correction.appended_to(&head).unwrap();
        assert_close(&run(&head, &inputs), &Vec::from_iter(answered.iter().map(|&pose| correction.apply(pose))), 5e-3);
    }
}
