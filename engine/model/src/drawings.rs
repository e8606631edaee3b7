//! The drawn copies of inputs.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use engine_faces::has_ending;
use engine_runtime::outputs::Folder;

/// A drawing replaces only one of an earlier command, and else takes another name.
pub struct Drawings {
    pub folder: Folder,
    taken: Mutex<HashSet<PathBuf>>,
}

impl Drawings {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { folder: Folder::open(folder)?, taken: Mutex::default() })
    }

    /// Whether an earlier command drew this file.
    pub fn has_drawn(&self, path: &Path) -> bool {
        let name =
            || Some(path.canonicalize().ok()?.strip_prefix(self.folder.path().canonicalize().ok()?).ok()?.to_owned());
        name().is_some_and(|name| self.folder.owns(&name))
    }

    /// The name of a drawing in the folder. A JPEG stays one, and other images become PNG.
    pub fn of_photo(&self, name: &Path) -> PathBuf {
        let ending = name.extension().filter(|_| has_ending(name, &["jpg", "jpeg"]));
        self.free_name(name, ending.unwrap_or("png".as_ref()))
    }

    pub fn of_video(&self, name: &Path) -> PathBuf {
        self.free_name(name, "mp4".as_ref())
    }

    /// `me.jpg`, then `me-2.jpg`.
    fn free_name(&self, name: &Path, ending: &OsStr) -> PathBuf {
        let mut attempt = 1;
        loop {
            let mut file = name.file_stem().unwrap_or_default().to_owned();
            file.push(if attempt > 1 { format!("-{attempt}.") } else { ".".into() });
            file.push(ending);
            let name = name.with_file_name(file);
            if self.taken.lock().unwrap().insert(name.clone()) && self.folder.ensure_free(&name).is_ok() {
                return name;
            }
            attempt += 1;
        }
    }
}
