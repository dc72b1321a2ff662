//! Starts a Python on one of our modules.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The first argument is the package that was installed with this program, for a Python that lacks it.
const BOOTSTRAP: &str = "\
import sys
from importlib import import_module, util
package, module = sys.argv.pop(1), sys.argv.pop(1)
if package and 'firesteel' not in sys.modules:
    spec = util.spec_from_file_location('firesteel', package)
    sys.modules['firesteel'] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules['firesteel'])
import_module(module).main()";

/// The first of the given choices, or else `PYSPARK_PYTHON`, the Python beside this program, or the one on the path.
pub fn choose_python(choices: impl IntoIterator<Item = Option<OsString>>) -> OsString {
    let beside =
        std::env::current_exe().ok().map(|binary| binary.with_file_name("python3")).filter(|python| python.exists());
    let fallbacks = [std::env::var_os("PYSPARK_PYTHON"), beside.map(OsString::from)];
    choices.into_iter().chain(fallbacks).flatten().find(|python| !python.is_empty()).unwrap_or("python3".into())
}

/// A command that calls the module's `main`.
pub fn python_command(python: &OsStr, module: &str) -> Command {
    let package = std::env::current_exe().ok().and_then(|binary| installed_package(&binary));
    let mut command = Command::new(python);
    command.args(["-c", BOOTSTRAP]).arg(package.unwrap_or_default()).arg(module);
    command
}

fn installed_package(binary: &Path) -> Option<PathBuf> {
    let versions = std::fs::read_dir(binary.parent()?.with_file_name("lib")).ok()?;
    versions
        .flatten()
        .map(|version| version.path().join("site-packages/firesteel/__init__.py"))
        .find(|file| file.is_file())
}
