//! Puts a model to work: finds the faces in images and videos, and estimates their poses.
//!
//! ```no_run
//! use engine::predict::{Detector, Estimator, load_image};
//!
//! let estimator = Estimator::load("results/ga/best.safetensors")?;
//! let detector = Detector::fetch(None)?;
//! for face in estimator.faces(&detector, &load_image("me.jpg")?)? {
//!     println!("yaw {:.1}, pitch {:.1} at {:?}", face.pose.yaw, face.pose.pitch, face.bounds);
//! }
//! # anyhow::Ok(())
//! ```
//!
//! For video, give the frames to a [`Tracker`]. With boxes from elsewhere, call [`Estimator::poses`].

mod dataset_boxes;
mod detector;
mod estimator;
pub(crate) mod inputs;
pub(crate) mod output;
mod tracker;
pub(crate) mod video;

pub(crate) use dataset_boxes::detect_boxes;
pub(crate) use detector::DETECTOR_VARIABLE;
pub use detector::{Detection, Detector};
pub use engine_faces::{BoxKind, FaceBox, Pose, Region, RgbImage, draw, load_image};
pub use engine_nn::Device;
pub use engine_nn::infer::Precision;
pub use estimator::{Estimator, Face};
pub use tracker::Tracker;
