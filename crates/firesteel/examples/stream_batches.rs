//! Opens a session, runs SQL and streams the Arrow batches of the result.

use firesteel::{Engine, Result};

fn main() -> Result<()> {
    let session = Engine::new([("spark.master".into(), "local[2]".into())])?.session();
    session.sql("CREATE TEMP VIEW squares AS SELECT id, id * id AS square FROM range(1000000)")?;

    let odd = session.sql("SELECT * FROM squares WHERE id % 2 = 1")?;
    let mut rows = 0;
    for batch in odd.execute()? {
        rows += batch?.num_rows();
    }
    println!("{rows} rows, which start:\n{}", odd.show(3, 20, false)?);
    Ok(())
}
