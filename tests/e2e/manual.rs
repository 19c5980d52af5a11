//! Every config in the manual is valid, and every link leads somewhere.

use std::fs;
use std::path::Path;
use std::process::Command;

use alse_testkit::{Authority, manual_pages};

/// The files that the manual keeps in `/etc/alse`.
fn write_secrets(folder: &Path) {
    Authority::new(&folder.join("ca.crt")).issue(folder, "tls");
    fs::rename(folder.join("tls.pem"), folder.join("tls.crt")).unwrap();
    for (name, digit) in [("keys", "1"), ("own-token", "2"), ("oncall-token", "3")] {
        fs::write(folder.join(name), digit.repeat(64)).unwrap();
    }
}

#[test]
fn every_config_is_valid() {
    let (folder, mut checked) = (tempfile::tempdir().unwrap(), 0);
    write_secrets(folder.path());
    for (page, text) in manual_pages() {
        for config in text.split("```toml").skip(1).filter_map(|rest| rest.split("```").next()) {
            let mut config = config.replace("/etc/alse", folder.path().to_str().unwrap());
            if config.trim_start().starts_with("[security]") {
                config += "[gate]\nlisten = 8081\ntarget_p95 = '1s'";
            }
            fs::write(folder.path().join("alse.toml"), config).unwrap();
            let mut check = Command::new(env!("CARGO_BIN_EXE_alse"));
            let output = check.args(["check", "alse.toml"]).current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{page:?}: {}", String::from_utf8_lossy(&output.stderr));
            checked += 1;
        }
    }
    assert!(checked >= 9);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    for (page, text) in manual_pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}
