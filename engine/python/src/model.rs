//! Predicting on files and arrays.

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, ensure};
use engine::cli::Global;
use engine::predict::output::JsonFace;
use engine::predict::{BoxKind, Detector, Estimator, FaceBox, ImageRef, Precision, load_image};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::unlocked;

#[pyclass(frozen, module = "experiment_engine._native")]
pub struct Model {
    estimator: Estimator,
    /// Loaded on first use, so that a caller with boxes needs no download.
    detector: OnceLock<Detector>,
    detector_weights: Option<PathBuf>,
    min_face: Option<u32>,
    cache_dir: Option<PathBuf>,
}

/// Where the faces are in an image.
enum Places {
    Detected,
    Cropped,
    Given(Vec<FaceBox>, BoxKind),
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        python: Python,
        path: PathBuf,
        detector: Option<PathBuf>,
        min_face: Option<u32>,
        device: String,
        f32: bool,
        cache_dir: Option<PathBuf>,
    ) -> PyResult<Self> {
        on_threads(python, || {
            let device = Global { device, cache_dir: cache_dir.clone(), ..Global::default() }.device()?;
            let estimator = Estimator::load_on(&path, &device, f32.then_some(Precision::F32))?;
            ensure!(
                !estimator.takes_whole_images() || detector.is_none() && min_face.is_none(),
                "`detector` and `min_face` are for faces, and {} was trained on whole images\nhint: leave them out",
                path.display()
            );
            Ok(Self { estimator, detector: OnceLock::new(), detector_weights: detector, min_face, cache_dir })
        })
    }

    #[getter]
    fn names(&self) -> Vec<String> {
        self.estimator.task().names()
    }

    /// The faces as `engine predict --json` lists them. An image that is no path is a contiguous array of RGB bytes.
    fn predict(
        &self,
        image: &Bound<PyAny>,
        is_path: bool,
        boxes: Option<Vec<[f32; 4]>>,
        box_kind: &str,
        cropped: bool,
    ) -> PyResult<String> {
        let python = image.py();
        let places = || match boxes {
            Some(boxes) => anyhow::Ok(Places::Given(boxes.into_iter().map(FaceBox::from).collect(), box_kind.parse()?)),
            None if cropped || self.estimator.takes_whole_images() => Ok(Places::Cropped),
            None => Ok(Places::Detected),
        };
        if is_path {
            let path: PathBuf = image.extract()?;
            return on_threads(python, || self.faces((&load_image(path)?).into(), places()?));
        }
        let array = PyBuffer::get(image)?;
        on_threads(python, || self.faces(pixels(&array).context("the array is no contiguous RGB image")?, places()?))
    }
}

impl Model {
    fn faces(&self, image: ImageRef, places: Places) -> Result<String> {
        let faces = match places {
            Places::Detected => self.estimator.predict(Some(self.detector()?), image),
            Places::Cropped => self.estimator.predict(None, image),
            Places::Given(boxes, kind) => self.estimator.predict_in(image, &boxes, kind),
        }?;
        Ok(serde_json::to_string(&Vec::from_iter(faces.iter().map(|face| JsonFace(self.estimator.task(), face))))?)
    }

    fn detector(&self) -> Result<&Detector> {
        if let Some(detector) = self.detector.get() {
            return Ok(detector);
        }
        let detector = Detector::open(self.detector_weights.as_deref(), self.cache_dir.as_deref())?;
        Ok(self.detector.get_or_init(|| detector.with_min_face(self.min_face)))
    }
}

/// The array's own memory. Copying a frame of 1080p would take as long as a small model does.
#[allow(unsafe_code)]
fn pixels(array: &PyBuffer<u8>) -> Option<ImageRef<'_>> {
    let &[height, width, 3] = array.shape() else { return None };
    // SAFETY: the buffer keeps the memory in place while it is held. As with NumPy's own functions, the caller's other
    // threads must not write to it meanwhile.
    let bytes = unsafe { array.as_slice_ptr()?.as_ref() };
    ImageRef::new(width.try_into().ok()?, height.try_into().ok()?, bytes)
}

/// As [`unlocked`], also in a forked process such as a data loader's. That has lost rayon's threads, and gets new ones.
fn on_threads<T: Send>(python: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    static FIRST_PROCESS: OnceLock<u32> = OnceLock::new();
    static FORKED_POOL: Mutex<Option<(u32, &ThreadPool)>> = Mutex::new(None);

    let process = std::process::id();
    let is_forked = *FIRST_PROCESS.get_or_init(|| process) != process;
    unlocked(python, || {
        if !is_forked {
            return work();
        }
        let pool = match &mut *FORKED_POOL.lock().unwrap() {
            Some((owner, pool)) if *owner == process => *pool,
            stale => stale.insert((process, Box::leak(Box::new(ThreadPoolBuilder::new().build()?)))).1,
        };
        pool.install(work)
    })
}
