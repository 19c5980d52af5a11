use std::fs;
use std::path::Path;

fn replay(name: &str, target: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("cases").join(name);
    let cases: Vec<_> = fs::read_dir(folder).unwrap().map(|case| case.unwrap().path()).collect();
    assert!(!cases.is_empty());
    for case in cases {
        println!("{}", case.display());
        target(&fs::read(case).unwrap());
    }
}

#[test]
fn every_kept_case_holds() {
    replay("http1", alse_fuzz::http1);
    replay("export", alse_fuzz::export);
    replay("config", alse_fuzz::config);
    replay("signals", alse_fuzz::signals);
}
