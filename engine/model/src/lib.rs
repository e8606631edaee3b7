//! Puts a model to work: finds the faces in images and videos, and estimates their poses.
//!
//! ```no_run
//! use engine_model::{Detector, Estimator, load_image};
//!
//! let estimator = Estimator::load("results/ga/best.safetensors")?;
//! let detector = Detector::fetch(None)?;
//! for face in estimator.faces(&detector, &load_image("me.jpg")?)? {
//!     println!("yaw {:.1}, pitch {:.1} at {:?}", face.pose.yaw, face.pose.pitch, face.bounds);
//! }
//! # anyhow::Ok(())
//! ```
//!
//! [`Estimator::predict`] serves a model of any task. For video, give the frames to a [`Tracker`]. With boxes from elsewhere, call [`Estimator::predict_in`].

mod calibration;
mod dataset_boxes;
mod detector;
pub mod drawings;
mod estimator;
mod ffmpeg;
pub mod file;
pub mod inputs;
mod latency;
pub mod output;
mod tracker;
pub mod uncertainty;
pub mod video;

pub use calibration::{Adapter, Calibrated, Calibration, calibrate};
pub use dataset_boxes::detect_boxes;
pub use detector::{Detection, Detector};
pub use engine_faces::{BoxKind, FaceBox, ImageRef, Pose, Region, RgbImage, draw, load_image};
pub use engine_nn::Device;
pub use engine_nn::infer::Precision;
pub use engine_task::{Answer, Label, Task};
pub use estimator::{Estimator, Face, Prediction};
pub use latency::milliseconds;
pub use tracker::Tracker;
