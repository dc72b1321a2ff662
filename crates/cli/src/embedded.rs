//! The engine of one Python program, which holds the other end of this process's input and output.
//! For a program on a cluster, this process is only its way to the driver.
//!
//! One line of JSON comes in with the settings and one goes out with the socket. Anything more on the input, or its
//! end, stops the engine, so it cannot outlive the program.

use firesteel::{Engine, Master};
use firesteel_types::{Result, error};
use serde_json::json;

use crate::application::{Application, GRACE, Given, Greeting};
use crate::tunnel::Tunnel;

pub(crate) fn run() -> Result<()> {
    let mut lines = std::io::stdin().lines();
    let settings = lines.next().transpose()?.unwrap_or_default();
    let greet_and_wait = |greeting: Greeting| {
        println!("{}", json!(greeting));
        lines.next();
    };
    if let Err(failure) = serve(&settings, greet_and_wait) {
        println!("{}", json!({ "error": failure.to_string() }));
    }
    Ok(())
}

fn serve(settings: &str, greet_and_wait: impl FnOnce(Greeting)) -> Result<()> {
    let settings: Given =
        serde_json::from_str(settings).map_err(|cause| error!(IllegalArgument, "INVALID_CONF_VALUE", "{cause}"))?;
    if let Some(Master::Remote(driver)) = settings.get("spark.master").map(|it| Master::parse(it)).transpose()? {
        let (_tunnel, greeting) = Tunnel::open(&driver, settings)?;
        greet_and_wait(greeting);
        return Ok(());
    }
    let engine = Engine::new(settings)?;
    engine.serve_ui()?;
    crate::progress::show_progress(&engine);
    let (application, greeting) = Application::start(&engine, Given::new())?;
    greet_and_wait(greeting);
    drop(application);
    engine.shut_down(GRACE);
    Ok(())
}
