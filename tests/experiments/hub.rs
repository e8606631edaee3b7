//! Downloads, from a stand-in for the hub on the loopback address.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use engine_nn::checkpoint;
use engine_nn::weights::{Tensor, Weights};
use sha2::{Digest, Sha256};

use crate::common::{Project, assert_mentions, computed, failed, succeeded};

const COMMIT: &str = "1111111111111111111111111111111111111111";
const RUN: &str = "run tiny.toml --set backbone.weights=hf://owner/model/w.safetensors --out out";
const ERROR_PAGE: &[u8] = b"<html>Try again later</html>";

/// What goes wrong when the content of a file is asked for.
#[derive(Clone, Copy, Default)]
enum Fault {
    #[default]
    None,
    Unavailable,
    ErrorPage,
    CutOff,
    Altered,
    Silent,
}

#[derive(Default)]
struct State {
    files: HashMap<String, Vec<u8>>,
    fault: Fault,
    /// Files are served as the hub's small ones are: directly, and not named by their SHA-256.
    is_plain: bool,
    requests: Vec<String>,
}

struct Hub {
    address: String,
    state: Arc<Mutex<State>>,
}

impl Hub {
    /// Every model has these files, in every revision.
    fn serving(files: impl IntoIterator<Item = (&'static str, Vec<u8>)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let files = files.into_iter().map(|(name, content)| (name.to_owned(), content)).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let shared = state.clone();
        thread::spawn(move || listener.incoming().for_each(|stream| drop(answer(stream.unwrap(), &shared))));
        Self { address, state }
    }

    fn with_weights_of(project: &Project, name: &'static str) -> Self {
        Self::serving([(name, fs::read(project.path("weights.safetensors")).unwrap())])
    }

    fn command(&self, project: &Project, arguments: &str) -> Command {
        let mut command = project.command(arguments);
        for name in ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"] {
            command.env_remove(name);
        }
        command.env("HF_ENDPOINT", &self.address).env("HF_HOME", project.path("hub")).env("NO_PROXY", "127.0.0.1");
        command.env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
        command
    }

    fn run(&self, project: &Project) -> Output {
        self.command(project, RUN).output().unwrap()
    }

    /// Those since the last call.
    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

fn sha256(content: &[u8]) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let request = Vec::from_iter(lines).swap_remove(0);
    let (host, mut state) = (stream.local_addr()?, state.lock().unwrap());
    state.requests.push(request.clone());
    let mut send = |status: &str, headers: &str, length: usize, body: &[u8]| {
        write!(stream, "HTTP/1.1 {status}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n")?;
        stream.write_all(if request.starts_with("GET") { body } else { &[] })
    };
    let path = request.split(' ').nth(1).unwrap();
    let name = path.strip_prefix("/storage/").or(path.splitn(6, '/').nth(5)).unwrap();
    let Some(file) = state.files.get(name) else { return send("404 Not Found", "", 0, &[]) };
    let (length, headers) = (file.len(), format!("X-Repo-Commit: {COMMIT}\r\nETag: \"abc\"\r\n"));
    if !state.is_plain && !path.starts_with("/storage/") {
        let linked = format!("X-Linked-ETag: \"{}\"\r\nX-Linked-Size: {length}\r\n", sha256(file));
        return send("302 Found", &format!("{headers}{linked}Location: http://{host}/storage/{name}\r\n"), 0, &[]);
    }
    match if request.starts_with("GET") { state.fault } else { Fault::None } {
        Fault::None => send("200 OK", &headers, length, file),
        Fault::Unavailable => send("503 Service Unavailable", "", ERROR_PAGE.len(), ERROR_PAGE),
        Fault::ErrorPage => send("200 OK", "", ERROR_PAGE.len(), ERROR_PAGE),
        Fault::CutOff => send("200 OK", &headers, length, &file[..length / 2]),
        Fault::Altered => send("200 OK", &headers, length, &vec![0; length]),
        Fault::Silent => send("200 OK", &headers, length, &file[..10]).and_then(|()| stream.read_exact(&mut [0])),
    }
}

#[test]
fn a_faulty_download_leaves_nothing_and_a_sound_one_is_not_asked_for_again() {
    let project = Project::tiny();
    let hub = Hub::with_weights_of(&project, "w.safetensors");
    for (fault, cause) in [
        (Fault::Unavailable, "503"),
        (Fault::ErrorPage, "sent 28 bytes"),
        (Fault::CutOff, "stopped after"),
        (Fault::Altered, "SHA-256"),
        (Fault::Silent, "timeout"),
    ] {
        hub.state.lock().unwrap().fault = fault;
        let seconds = if cause == "timeout" { "2" } else { "300" };
        let error = failed(hub.command(&project, RUN).env("HF_HUB_DOWNLOAD_TIMEOUT", seconds).output().unwrap());
        assert_mentions(&error, &["cannot download hf://owner/model/w.safetensors", cause, "hint:"]);
        let mut left = walkdir::WalkDir::new(project.path("hub")).into_iter().flatten();
        assert!(left.all(|entry| entry.file_type().is_dir()), "{cause}");
    }
    hub.state.lock().unwrap().fault = Fault::None;
    assert_mentions(&String::from_utf8_lossy(&hub.run(&project).stderr), &["downloading hf://owner/model", "MB"]);
    assert_eq!(project.read("hub/hub/models--owner--model/refs/main"), COMMIT);
    hub.requests();
    succeeded(hub.run(&project));
    assert_eq!(hub.requests(), [""; 0]);
    assert_eq!(computed(&project.run("tiny.toml")), BTreeSet::new(), "the download is the local file");
}

#[test]
fn offline_mode_asks_nothing_and_finds_what_other_tools_downloaded() {
    let project = Project::tiny();
    let hub = Hub::serving([]);
    let offline = || hub.command(&project, RUN).env("HF_HUB_OFFLINE", "1").output().unwrap();
    assert_mentions(&failed(offline()), &["HF_HUB_OFFLINE", "hint:"]);

    let (folder, weights) = ("hub/hub/models--owner--model", fs::read(project.path("weights.safetensors")).unwrap());
    project.write(&format!("{folder}/refs/main"), COMMIT);
    project.write(&format!("{folder}/snapshots/{COMMIT}/w.safetensors"), weights);
    succeeded(offline());
    assert_eq!(hub.requests(), [""; 0]);
}

#[test]
fn an_error_page_in_the_cache_is_replaced() {
    for is_plain in [false, true] {
        let project = Project::tiny();
        let hub = Hub::with_weights_of(&project, "w.safetensors");
        hub.state.lock().unwrap().is_plain = is_plain;
        succeeded(hub.run(&project));
        let cached = project.path(&format!("hub/hub/models--owner--model/snapshots/{COMMIT}/w.safetensors"));
        fs::write(&cached, ERROR_PAGE).unwrap();
        succeeded(hub.run(&project));
        assert!(fs::read(cached).unwrap() == fs::read(project.path("weights.safetensors")).unwrap());
    }
}

#[test]
fn default_weights_are_pinned_unless_a_revision_is_named() {
    let project = Project::tiny();
    project.write("tiny.toml", project.read("tiny.toml").replace("weights = \"weights.safetensors\"", ""));
    let hub = Hub::with_weights_of(&project, "model.safetensors");
    let plan = |sets: &str| hub.command(&project, &format!("plan tiny.toml {sets}")).output().unwrap();
    succeeded(plan("--set backbone.weights=hf://timm/resnet18.a1_in1k@main/model.safetensors"));
    hub.requests();
    assert_mentions(&failed(plan("")), &["SHA-256", "80c49dee3da4822c"]);
    assert_mentions(&hub.requests()[0], &["/timm/resnet18.a1_in1k/resolve/491b427b45c94c7f"]);
}

/// A protobuf field that holds text or a message, of under 128 bytes.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [vec![number << 3 | 2, i8::try_from(content.len()).unwrap() as u8], content].concat()
}

#[test]
fn the_external_weights_of_an_onnx_model_come_from_its_own_commit() {
    let text = |number, text: &str| field(number, &[text.as_bytes()]);
    let node = field(1, &[&text(1, "x"), &text(1, "w"), &text(2, "map"), &text(4, "Conv")]);
    // Floats in the shape 1 x 3 x 1 x 1.
    let shape_and_type = [8, 1, 8, 3, 8, 1, 8, 1, 16, 1];
    let weight =
        field(5, &[&shape_and_type, &text(8, "w"), &field(13, &[&text(1, "location"), &text(2, "m.onnx.data")])]);
    let dims = [1, 3, 16, 16].map(|size| field(1, &[&[8, size]])).concat();
    let input = field(11, &[&text(1, "x"), &field(2, &[&field(1, &[&field(2, &[&dims])])])]);
    let weights = [1f32; 3].map(f32::to_le_bytes).concat();
    let hub = Hub::serving([("onnx/m.onnx", field(7, &[&node, &weight, &input])), ("onnx/m.onnx.data", weights)]);

    let describe = "describe 1111110000000 --set backbone.model=onnx --set backbone.layer=map \
                    --set backbone.weights=hf://owner/model/onnx/m.onnx";
    succeeded(hub.command(&Project::empty(), describe).output().unwrap());
    assert_mentions(&hub.requests().join("\n"), &[&format!("GET /owner/model/resolve/{COMMIT}/onnx/m.onnx.data")]);
}

#[test]
fn facenet_is_scaled_as_its_weights_were_trained() {
    let project = Project::empty();
    for (persons, normalize) in [(8631, "symmetric"), (10575, "per-image")] {
        let bias = Tensor { dims: vec![persons], data: vec![0.0; persons] };
        let file = project.path(&format!("{persons}.safetensors"));
        checkpoint::write(&file, &Weights::from([("logits.bias".into(), bias)])).unwrap();
        assert_eq!(facenet_normalize(Some(file.to_str().unwrap().into())), normalize);
    }
    assert_eq!(facenet_normalize(None), "symmetric");
}

fn facenet_normalize(weights: Option<String>) -> serde_json::Value {
    let backbone = engine::backbone::Settings { weights, ..Default::default() }.resolve().unwrap();
    serde_json::json!(backbone.default_normalize().unwrap())
}
