//! A bar on the terminal for jobs that have run for more than a second.

use std::io::IsTerminal;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use firesteel::Engine;
use indicatif::{ProgressBar, ProgressStyle};

const QUIET_MICROSECONDS: u64 = 1_000_000;
const PERIOD: Duration = Duration::from_millis(200);
const TEMPLATE: &str = "{bar:30} {pos}/{len} tasks, {wide_msg}";

pub(crate) fn show_progress(engine: &Engine) {
    let is_off = engine.session().settings().get("spark.ui.showConsoleProgress") == Some("false");
    if is_off || !std::io::stderr().is_terminal() {
        return;
    }
    let drawn = Arc::new(Mutex::new(None::<ProgressBar>));
    let (events, shown) = (Arc::downgrade(engine.events()), drawn.clone());
    // Dropping the bar clears its line, which must happen before the result is printed.
    engine.events().after_each_job(move || *shown.lock().unwrap_or_else(PoisonError::into_inner) = None);
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(PERIOD);
            let Some(events) = events.upgrade() else { return };
            let mut bar = drawn.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(job) = events.running(None).iter().find(|job| job.duration() > QUIET_MICROSECONDS) {
                let style = || ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
                let bar = bar.get_or_insert_with(|| ProgressBar::new(1).with_style(style()));
                bar.update(|state| {
                    state.set_len(job.count_tasks(|stage| stage.task_count) as u64);
                    state.set_pos(job.count_tasks(|stage| stage.tasks_done) as u64);
                });
                let title = job.title().replace(char::is_control, " ");
                bar.set_message(format!("{} s: {title}", job.duration() / 1_000_000));
            }
        }
    });
}
