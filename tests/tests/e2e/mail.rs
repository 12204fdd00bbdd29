//! Extracts that were unpacked, packed again or given company on their way.

use std::fs;

use crate::{extract::Unpacked, world::*};

fn issued() -> (World, Unpacked) {
    let world = World::new();
    world.cli("append examples/overstep/events.jsonl").says(0, "");
    let files = world.extract("refund-1", "");
    (world, files)
}

fn within(folder: &str, files: &Unpacked) -> Unpacked {
    Unpacked(files.0.iter().map(|(name, file)| (format!("{folder}{name}"), file.clone())).collect())
}

fn wrapped(name: &str, inner: &Unpacked) -> Unpacked {
    Unpacked(vec![(name.into(), inner.packed())])
}

#[test]
fn it_verifies_in_any_wrapping_and_the_rest_is_named() {
    let (world, files) = issued();
    let mac =
        within("Report 1/", &files).with("__MACOSX/Report 1/._manifest.json", "x").with("Report 1/.DS_Store", "x");
    let gateway = wrapped("mail/Extract.ZIP", &files).with("manifest.json", "{}").with("__MACOSX/._Extract.zip", "x");
    let cases = [
        (within("Bericht Ü/", &files), ""),
        (within("a\\b\\", &files), ""),
        (wrapped("outer.zip", &wrapped("inner.zip", &within("x/", &files))), ""),
        (files.clone().with("scanned\u{1b}.txt", "clean"), r"scanned\u{1b}.txt"),
        (mac, "Report 1/.DS_Store, __MACOSX/Report 1/._manifest.json"),
        (gateway, "__MACOSX/._Extract.zip, manifest.json"),
        (
            wrapped("extract.zip", &files).with("report.pdf", "FAKE").with("other.zip", "no zip"),
            "other.zip, report.pdf",
        ),
    ];
    for (parcel, others) in cases {
        let said = world.verify(&parcel, "").says(0, "all 8 are as the ledger issued them");
        let named = said.lines().find_map(|line| line.trim().strip_prefix("NOT part")?.split_once("verified: "));
        assert_eq!(named.map_or("", |(_, names)| names), others);
        assert_eq!(said.lines().next().unwrap().contains("is NOT verified"), others.contains("report.pdf"));
    }
}

#[test]
fn a_file_that_came_by_itself_is_compared_with_its_extract_and_is_no_forgery_without_it() {
    let (world, files) = issued();
    for (name, file) in files.0.iter().filter(|(name, _)| !name.starts_with("evidence")) {
        world.write(name, file);
        world.cli(&format!("verify {name}")).says(2, "cannot be verified by itself");
    }
    world.cli("verify out.zip --report report.pdf").says(0, "Verified");
    world.cli("verify out.zip --report report.html").says(0, "Verified");
    world.write("report.html", files.text("report.html") + " ");
    world.cli("verify out.zip --report report.html").says(1, "report.html is not this extract's report");
    assert!(world.read("report.html").ends_with(' '));
}

#[test]
fn an_unpacked_folder_verifies_until_a_file_in_it_changes() {
    let (world, files) = issued();
    fs::create_dir_all(world.pair.dir.join("inbox/unpacked")).unwrap();
    files.0.iter().for_each(|(name, file)| world.write(&format!("inbox/unpacked/{name}"), file));
    world.write("inbox/cover.txt", "Dear Sir or Madam");
    assert!(!world.cli("verify inbox/unpacked --save-report own.html").says(0, "Verified").contains("NOT part"));
    assert_eq!(world.read("own.html"), files.text("report.html"));
    world.cli("verify inbox").says(0, "nothing in them is verified: cover.txt");
    world.write("inbox/unpacked/report.html", files.text("report.html").replace('\n', "\r\n"));
    world.cli("verify inbox").says(1, "report.html was changed");
    fs::remove_file(world.pair.dir.join("inbox/unpacked/seal.json")).unwrap();
    world.cli("verify inbox").says(1, "seal.json was removed");
    world.cli("verify examples").says(1, "holds no extract");
}

#[test]
fn no_wrapping_hides_a_change_or_a_file_that_would_replace_one_of_its_own() {
    let (world, files) = issued();
    let changed = files.clone().with("report.pdf", "FAKE");
    world.verify(&wrapped("extract.zip", &within("a/", &changed)), "").says(1, "report.pdf was changed");
    for name in ["REPORT.PDF", "./report.pdf", "a/../report.pdf", "report.pdf.", "/report.pdf", "report.pdf::$DATA"] {
        let mut parcel = files.clone().with("@".repeat(name.len()).as_str(), "FAKE").packed();
        // The writer would tidy such a name.
        while let Some(at) = parcel.windows(name.len()).rposition(|window| window.iter().all(|byte| *byte == b'@')) {
            parcel[at..at + name.len()].copy_from_slice(name.as_bytes());
        }
        world.write("parcel.zip", parcel);
        world.cli("verify parcel.zip").says(1, "would be unpacked over report.pdf");
    }
    let two = Unpacked([within("a/", &files).0, within("b/", &changed).0].concat());
    for parcel in [two, wrapped("a.zip", &files).with("b.zip", changed.packed())] {
        world.verify(&parcel, "").says(2, "several extracts");
    }
}

#[test]
fn a_password_and_an_unknown_method_are_named_and_are_no_verdict() {
    let (world, files) = issued();
    for parcel in [files.packed(), wrapped("extract.zip", &files).packed()] {
        let end = parcel.len() - 22;
        let directory = u32::from_le_bytes(parcel[end + 16..end + 20].try_into().unwrap()) as usize;
        for (offset, bits, words) in [(8, 1, "protected by a password"), (10, 14, "a method other than deflate")] {
            let mut marked = parcel.clone();
            (directory..end)
                .filter(|at| parcel[*at..].starts_with(b"PK\x01\x02"))
                .for_each(|at| marked[at + offset] |= bits);
            world.write("marked.zip", marked);
            world.cli("verify marked.zip").says(2, words);
        }
    }
}
