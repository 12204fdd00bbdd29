//! No top-level module of a crate imports itself by way of others. A module's own submodules count as part of it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs, io,
    iter::Peekable,
    path::{Path, PathBuf},
};

/// The folders whose crates are checked. The simulator is not among them, since its world and its hosts hold each other.
const FOLDERS: [&str; 6] = ["lib", "proto", "witness", "ledger", "tools", "benches"];

/// For each top-level module, the others that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn rust_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("node_modules") {
            files.extend(rust_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(files)
}

/// The words, each `::` and the other punctuation of `source`. Comments are left out, since a link in one is no import.
fn tokens(source: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    for mut line in source.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
        while let Some(first) = line.chars().next() {
            let word = line.len() - line.trim_start_matches(is_word).len();
            let (token, rest) = line.split_at(if line.starts_with("::") { 2 } else { word.max(first.len_utf8()) });
            tokens.push(token);
            line = rest.trim_start();
        }
    }
    tokens
}

/// Takes one path off `tokens`, or all the paths in its braces. A path with an alias ends in that.
fn paths<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>, prefix: &[&'a str]) -> Vec<Vec<&'a str>> {
    match tokens.next() {
        Some("{") => {
            let mut all = Vec::new();
            while tokens.next_if_eq(&"}").is_none() && tokens.peek().is_some() {
                all.extend(paths(tokens, prefix));
                tokens.next_if_eq(&",");
            }
            all
        }
        Some(name) => {
            let path = [prefix, &[name]].concat();
            if tokens.next_if(|next| ["::", "as"].contains(next)).is_some() { paths(tokens, &path) } else { vec![path] }
        }
        None => Vec::new(),
    }
}

/// The paths in `source` that follow `use` or start with `crate` or `super`.
fn all_paths(source: &str) -> Vec<Vec<&str>> {
    let (mut tokens, mut all) = (tokens(source).into_iter().peekable(), Vec::new());
    while let Some(&token) = tokens.peek() {
        if ["crate", "super"].contains(&token) || tokens.next() == Some("use") {
            all.extend(paths(&mut tokens, &[]));
        }
    }
    all
}

/// The imports of a crate, from the source of its `root` and of the `files` beside that, each under its relative path.
fn imports(root: &str, files: &[(&Path, &str)]) -> Imports {
    let root_tokens = tokens(root);
    let modules =
        BTreeSet::from_iter(root_tokens.windows(3).filter(|it| it[0] == "mod" && it[2] == ";").map(|it| it[1]));
    // The module behind each name at the root, be that a module's own or that of an item which the root takes from one.
    let mut owners = BTreeMap::new();
    for path in all_paths(root) {
        let module = path.iter().find(|name| !["crate", "self"].contains(name)).filter(|name| modules.contains(*name));
        owners.extend(path.last().copied().zip(module.copied()));
    }
    assert!(!owners.contains_key("*"), "a glob at a crate's root hides which module an item is from");
    owners.extend(modules.iter().map(|module| (*module, *module)));

    let mut imports = Imports::new();
    for (file, source) in files {
        let place = file.with_extension("");
        let place = Vec::from_iter(place.iter().filter_map(|name| name.to_str()).filter(|name| *name != "mod"));
        let Some(module) = place.first().filter(|name| modules.contains(*name)) else { continue };
        for path in all_paths(source) {
            let climbs = path.iter().take_while(|name| **name == "super").count();
            let name =
                if path[0] == "crate" { path.get(1) } else { path.get(climbs).filter(|_| climbs == place.len()) };
            let other = name.and_then(|name| owners.get(name)).filter(|other| *other != module);
            imports.entry(module.to_string()).or_default().extend(other.map(ToString::to_string));
        }
    }
    imports
}

/// The shortest circle through each module, unless an earlier circle has that module.
fn circles(imports: &Imports) -> Vec<String> {
    let (mut circles, mut named) = (Vec::new(), BTreeSet::new());
    for start in imports.keys().map(String::as_str) {
        let (mut ways, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(way) = ways.pop_front().filter(|_| !named.contains(start)) {
            for next in imports.get(way[way.len() - 1]).into_iter().flatten().map(String::as_str) {
                if next == start {
                    circles.push(format!("{} -> {start}", way.join(" -> ")));
                    named.extend(way.iter().copied());
                } else if seen.insert(next) {
                    ways.push_back([&way[..], &[next]].concat());
                }
            }
        }
    }
    circles
}

#[test]
fn no_crate_has_a_circle_of_imports() -> io::Result<()> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut sources = BTreeMap::new();
    for folder in FOLDERS {
        for file in rust_files(&repository.join(folder))? {
            sources.insert(file.strip_prefix(&repository).unwrap().to_owned(), fs::read_to_string(&file)?);
        }
    }
    let (mut found, mut count) = (Vec::new(), 0);
    for (root, source) in sources.iter().filter(|(file, _)| file.ends_with("lib.rs") || file.ends_with("main.rs")) {
        let beside = sources
            .iter()
            .filter_map(|(file, source)| Some((file.strip_prefix(root.parent()?).ok()?, source.as_str())));
        let imports = imports(source, &Vec::from_iter(beside));
        count += imports.values().flatten().count();
        found.extend(circles(&imports).iter().map(|circle| format!("{}: {circle}", root.display())));
    }
    assert!(count > 0, "no import was found at all");
    assert!(found.is_empty(), "these modules import each other:\n{}", found.join("\n"));
    Ok(())
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let root = "mod a; mod b; mod c; mod d; pub use c::{Inner as Outer, helper};";
    let circles_with = |last| {
        let files = [
            ("a.rs", "use crate::{d::{x, y}, b::B,};"),
            ("b/inner.rs", "fn f() { g(\"http://\", crate::Outer::new()) }"),
            ("c/mod.rs", last),
        ];
        circles(&imports(root, &files.map(|(file, source)| (Path::new(file), source))))
    };
    assert_eq!(circles_with("use super::a::A;"), ["a -> b -> c -> a"]);
    assert_eq!(circles_with("use crate::{helper, b};"), ["b -> c -> b"]);
    assert!(circles_with("/// See [`crate::a`].\npub(crate) use crate::d::a;").is_empty());
}
