//! The top-level help, which lists the commands by who uses them.

use clap::Command;

/// Each heading with its commands. Every command is under one.
const GROUPS: [(&str, &[&str]); 6] = [
    ("Commands to get started", &["demo", "up", "completions"]),
    (
        "Commands for those who connect agents",
        &["append", "import", "proxy", "authorize", "watch", "gate", "spool", "keygen"],
    ),
    (
        "Commands for those who oversee agents",
        &["goals", "show", "events", "feed", "approvals", "approve", "reject", "stop", "settle", "mandate", "tables"],
    ),
    ("Commands for the ledger's operator", &["status", "ceilings", "prices", "ban", "bans", "retire"]),
    ("Commands for auditors", &["policy", "audit", "export", "prove", "verify", "consistency", "monitor"]),
    ("Commands for compliance officers", &["incident", "incidents", "extract", "erase", "hold", "holds", "lift"]),
];

/// `command` with its commands under those headings.
///
/// clap has only one heading for all commands, so it renders each group as the list of a command of its own.
pub fn grouped(command: Command) -> Command {
    let width = command.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or_default();
    let heading_style = *command.get_styles().get_header();
    let lists = GROUPS.map(|(heading, names)| {
        let listed = names.iter().filter_map(|name| command.find_subcommand(name)).map(|command| {
            Command::new(format!("{:width$}", command.get_name()))
                .about(command.get_about().cloned().unwrap_or_default())
        });
        let mut group =
            Command::new("").disable_help_subcommand(true).subcommands(listed).help_template("{subcommands}");
        format!("{heading_style}{heading}:{heading_style:#}\n{}\n", group.render_help().ansi())
    });
    command.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{}{heading_style}Options:{heading_style:#}\n{{options}}{{after-help}}",
        lists.concat()
    ))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_is_under_one_heading() {
        let cli = crate::Cli::command();
        let mut commands: Vec<&str> = cli.get_subcommands().map(clap::Command::get_name).collect();
        let mut listed: Vec<&str> = super::GROUPS.iter().flat_map(|(_, names)| *names).copied().collect();
        commands.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, commands);
    }
}
