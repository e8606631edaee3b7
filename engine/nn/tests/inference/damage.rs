//! Damaged and hostile files get an error: no panic, no runaway memory and no code run.

use engine_nn::backbone::random_weights;
use engine_nn::checkpoint;
use engine_nn::head::Genome;
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::{Builder, Conv, Network, Op, Padding, Shape, Value, Window};
use engine_nn::onnx::{Import, Scaling};
use engine_task::random::stream;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::kernels::{random_network, random_samples};
use crate::onnx::write_onnx;
use crate::tuned_devices;

fn text(text: &str) -> Vec<u8> {
    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
}

/// The older form of `torch.save`, around the pickle of a state dict with one storage of six floats.
fn torch_stream(state_dict: &[u8]) -> Vec<u8> {
    let header = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.\x80\x02";
    let storage: Vec<_> = (0..6).flat_map(|value| (value as f32).to_le_bytes()).collect();
    [header, state_dict, b".\x80\x02]", &text("0"), b"a.", &6u64.to_le_bytes(), &storage].concat()
}

/// A state dict of one tensor, `w`, given the pickled tuples of its sizes and strides.
fn state_dict(sizes_and_strides: &[u8]) -> Vec<u8> {
    let storage =
        [b"(", &text("storage")[..], b"ctorch\nFloatStorage\n", &text("0"), &text("cpu"), b"K\x06NtQ"].concat();
    let tensor =
        [b"ctorch._utils\n_rebuild_tensor_v2\nq\x01(", &storage[..], b"K\x00", sizes_and_strides, b"\x89tR"].concat();
    [b"ccollections\nOrderedDict\n)Rq\x00(", &text("w")[..], &tensor, b"u"].concat()
}

const TRANSPOSED: &[u8] = b"K\x03K\x02\x86K\x01K\x03\x86";

fn mutations(original: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = stream(0, "mutations");
    (0..count).map(move |_| {
        let mut bytes = original.to_vec();
        for _ in 0..random.random_range(1..4) {
            let (at, other) = (random.random_range(0..bytes.len()), random.random_range(0..bytes.len()));
            match random.random_range(0..20) {
                0 => bytes.truncate(at + 1),
                1..4 => bytes.insert(at, bytes[other]),
                4..10 => bytes[at] = *[0, 1, 2, 3, 0x7f, 0xff].choose(&mut random).unwrap(),
                _ => bytes[at] = random.random(),
            }
        }
        bytes
    })
}

#[test]
fn a_pickle_is_data_only() {
    let tensors = checkpoint::parse(&torch_stream(&state_dict(TRANSPOSED))).unwrap();
    assert_eq!((&tensors["w"].dims[..], &tensors["w"].data[..]), (&[3, 2][..], &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0][..]));

    let folder = tempfile::tempdir().unwrap();
    let marker = folder.path().join("made");
    let call = [&text("call")[..], b"cos\nmkdir\n", &text(marker.to_str().unwrap()), b"\x85Rs"].concat();
    let cycle = [&text("itself")[..], b"h\x00s"].concat();
    assert!(checkpoint::parse(&torch_stream(&[state_dict(TRANSPOSED), call, cycle].concat())).unwrap() == tensors);
    assert!(!marker.exists());

    let billions_of_one_value = state_dict(b"J\xff\xff\xff\x7fK\x09\x86K\x00K\x00\x86");
    let error = checkpoint::parse(&torch_stream(&billions_of_one_value)).unwrap_err();
    assert!(format!("{error:#}").contains("far larger than the file"));
}

#[test]
fn damaged_checkpoints_are_refused_or_read_whole() {
    let mut refused = 0;
    for bytes in mutations(&torch_stream(&state_dict(TRANSPOSED)), 50_000) {
        match checkpoint::parse(&bytes) {
            Ok(tensors) => {
                assert!(tensors.values().all(|tensor| tensor.data.len() == tensor.dims.iter().product::<usize>()))
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 25_000);
}

#[test]
fn damaged_onnx_models_are_refused_or_run() {
    let mut builder = Builder::new(Shape::new(6, 6, 3));
    let window = Window::new(builder.shape(Value::INPUT), [2, 2], 2, Padding::Around([1, 1]));
    let x = builder.conv("c", Value::INPUT, 2, Conv { window, groups: 1, bias: true });
    let y = builder.map("p", x, Op::PRelu);
    let x = builder.concat("j", &[x, y]);
    let x = builder.max_pool("m", x, window);
    let x = builder.global_average_pool("g", x);
    let file = tempfile::NamedTempFile::new().unwrap();
    write_onnx(&random_weights(builder.finish(&[x]), 0), Scaling::None, file.path());
    let mut runs = 0;
    for bytes in mutations(&std::fs::read(&file).unwrap(), 5_000) {
        std::fs::write(&file, bytes).unwrap();
        if let Ok(model) = Import::open(file.path()).and_then(|import| import.model(6, &["out"])) {
            Runner::new(&model, &tuned_devices()[0], Precision::F32).unwrap().run(&[0.5; 108]).unwrap();
            runs += 1;
        }
    }
    assert!((100..4_000).contains(&runs), "{runs}");
}

#[test]
fn altered_networks_are_refused_or_run() {
    let (mut random, mut runs) = (stream(0, "alterations"), 0);
    for seed in 0..3_000 {
        let mut json = serde_json::to_string(&random_network(seed % 50)).unwrap();
        let digits: Vec<_> = json.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at).collect();
        let at = *digits.choose(&mut random).unwrap();
        json.replace_range(at..=at, ["0", "1", "2", "7", "99999", "18446744073709551615"].choose(&mut random).unwrap());
        let Ok(network) = serde_json::from_str::<Network>(&json) else { continue };
        if network.validate().is_ok() && seed % 4 == 0 {
            let samples = random_samples(network.input, 1);
            Runner::new(&random_weights(network, 0), &tuned_devices()[0], Precision::Int8)
                .unwrap()
                .run(&samples)
                .unwrap();
            runs += 1;
        }
    }
    assert!((20..600).contains(&runs), "{runs}");
}

#[test]
fn a_mistyped_genome_is_refused_or_names_a_head() {
    let written = "blocks=414014,kernels=131131,depth=2,layout=compact,last_width=96,layer=B8,dropout=0.1";
    let texts =
        ["1111001121002,stem_width=12", written].into_iter().flat_map(|text| mutations(text.as_bytes(), 20_000));
    let genomes: Vec<Genome> = texts.filter_map(|bytes| String::from_utf8_lossy(&bytes).parse().ok()).collect();
    assert!(genomes.len() > 100, "{}", genomes.len());
    for genome in genomes {
        assert_eq!(genome.to_string().parse::<Genome>().unwrap(), genome);
        let network = genome.network(Shape::new(8, 8, 32), 3);
        assert_eq!(network.shape(network.outputs[0]).elements(), 3);
    }
}
