//! The README, the manual and the help, against the real programs. tests/guide.sh runs docs/deploy.md.
//!
//! A line of an `sh` or `console` block that starts with one of the programs is run, unless `<!-- not run: WHY -->` stands before
//! the block. It must exit with 0, or as its comment says. What a `console` block shows after it must be in its output.

#![cfg(target_os = "linux")]

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use counterfoil::local::{Service, program};

use crate::world::*;

const PROGRAMS: [&str; 3] = ["counterfoil", "counterfoil-ledger", "counterfoil-witness"];

fn root() -> PathBuf {
    example("..")
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([root().join("README.md")]).collect()
}

struct Step {
    line: String,
    is_run: bool,
    shown: Vec<String>,
}

fn steps(page: &Path) -> Vec<Step> {
    let (text, mut steps) = (fs::read_to_string(page).unwrap(), Vec::<Step>::new());
    let parts: Vec<&str> = text.split("```").collect();
    for [before, block] in parts.as_chunks().0 {
        let is_run = !before.trim_end().lines().last().unwrap_or_default().starts_with("<!-- not run:");
        let (language, lines) = block.split_once('\n').unwrap();
        for line in lines.lines().filter(|_| matches!(language, "sh" | "console")) {
            let command = if language == "sh" { Some(line) } else { line.strip_prefix("$ ") };
            match command {
                Some(line) if PROGRAMS.contains(&line.split(' ').next().unwrap()) => {
                    steps.push(Step { line: line.into(), is_run, shown: Vec::new() })
                }
                None if line != "..." => steps.last_mut().unwrap().shown.push(line.into()),
                _ => (),
            }
        }
    }
    steps
}

fn shell(directory: &Path, script: &str) -> Ran {
    let programs = Path::new(program("counterfoil").get_program()).parent().unwrap().display().to_string();
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).current_dir(directory).env_clear().stdin(Stdio::null());
    Ran::of(bash.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap())))
}

/// Requires that the program knows the command and each option of `line`, and does not run it.
fn require_known(line: &str) {
    let command = [" -- ", " #", " >"].iter().fold(line, |line, end| line.split(end).next().unwrap());
    let key = counterfoil_tlog::SignerKey::from_seed("a", counterfoil_tlog::KeyKind::Log, &[0; 32]).unwrap();
    let Ran(status, said) = shell(&root(), &format!("{} --help", command.replace("VKEY", &key.verifier().to_string())));
    assert!(status == 0 && said.contains("Usage:"), "{line}\n{said}");
}

/// Follows `page` in a new folder, beside `counterfoil up` with these `options`.
fn follow(page: &Path, options: &[&str]) {
    let scratch = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(example(""), scratch.path().join("examples")).unwrap();
    let mut up = program("counterfoil");
    up.args(["up", "--listen", &own_address(), "--witness-listen", &own_address()]).args(options).current_dir(&scratch);
    let mut up = Service { child: up.stdout(Stdio::piped()).spawn().unwrap(), url: String::new() };
    let said = BufReader::new(up.child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let exports: String = said.take_while(|line| !line.contains("The console is at")).map(|line| line + "\n").collect();
    let mut wrong = Vec::new();
    for Step { line, shown, .. } in steps(page).into_iter().filter(|step| step.is_run) {
        let Ran(status, said) = shell(scratch.path(), &format!("{exports}{line}"));
        if status != i32::from(line.contains("exits with 1"))
            || shown.iter().any(|text| !said.contains(text.trim_end()))
        {
            wrong.push(format!("$ {line}\n{said}(exit status {status})"));
        }
    }
    up.stop().unwrap();
    assert!(wrong.is_empty(), "{}:\n{}", page.display(), wrong.join("\n"));
}

#[test]
fn the_commands_of_the_readme_and_the_manual_run_as_written() {
    for page in pages().iter().filter(|page| !page.ends_with("deploy.md")) {
        let (run, not_run): (Vec<_>, Vec<_>) = steps(page).into_iter().partition(|step| step.is_run);
        not_run.iter().for_each(|step| require_known(&step.line));
        if !run.is_empty() {
            let starts_empty = page.ends_with("README.md") || page.ends_with("control.md");
            follow(page, if starts_empty { &[] } else { &["--examples"] });
        }
    }
    assert!(steps(&root().join("README.md")).len() > 15);
}

#[test]
fn every_command_has_help_with_an_example_that_it_would_take() {
    let (mut commands, mut seen) = (Vec::from(PROGRAMS.map(str::to_owned)), 0);
    while let Some(command) = commands.pop() {
        let help = shell(&root(), &format!("{command} --help")).says(0, "Example");
        let section =
            |title| help.split(title).skip(1).flat_map(|text| text.lines().skip(1).take_while(|line| !line.is_empty()));
        let examples: Vec<&str> = section("\nExample").map(str::trim).collect();
        assert!(examples.iter().any(|line| line.starts_with(&command)), "{help}");
        examples.into_iter().for_each(require_known);
        let names = section("\nCommands").filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        commands.extend(names.filter(|name| !["", "help"].contains(name)).map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen > 50, "{seen}");
}

#[test]
fn every_link_leads_somewhere_and_the_readme_leads_to_every_page() {
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        Some(title.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-"))
    };
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    for page in pages().into_iter().chain([root().join("CHANGELOG.md")]) {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(page.parent() == Some(&root()) || readme.contains(&format!("(docs/{name}")), "{name}");
        let text = fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|it| !it.contains("://"))
        {
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_place = || fs::read_to_string(&target).unwrap().lines().filter_map(anchor).any(|it| it == place);
            assert!(target.exists() && (place.is_empty() || has_place()), "{name} links to {link}");
        }
    }
}
