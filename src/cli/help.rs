//! The list of commands in `--help`. clap would show them all under one heading.

use std::fmt::Write;

use clap::Command;

const GROUPS: [(&str, &str); 4] = [
    (
        "Commands",
        "install cluster fleet status doctor drain resume uninstall",
    ),
    (
        "For scripts, and for installing by hand",
        "check measure wait-rollout manifest config remove-gate",
    ),
    (
        "Run by Pods and services",
        "run prestop guard copy-to controller webhook",
    ),
    ("About drainward", "completions man"),
];

pub fn grouped(command: Command) -> Command {
    let (style, mut list) = (*command.get_styles().get_header(), String::new());
    for (heading, names) in GROUPS {
        let _ = write!(list, "\n{style}{heading}:{style:#}\n");
        let names = names.split(' ');
        for one in names.filter_map(|name| command.find_subcommand(name)) {
            let about = one.get_about().unwrap_or_default();
            let _ = writeln!(list, "  {:12}  {about}", one.get_name());
        }
    }
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{list}  help          Print the help of a command\n\n\
         {style}Options:{style:#}\n{{options}}"
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_is_listed_once_and_an_operators_come_first() {
        let mut command = crate::cli::args::command();
        let help = command.render_help().to_string();
        for name in command.get_subcommands().map(clap::Command::get_name) {
            assert_eq!(help.matches(&format!("\n  {name} ")).count(), 1, "{name}");
        }
        assert!(help.contains("\n\nCommands:\n  install "), "{help}");
        assert!(help.lines().all(|line| line.len() <= 100), "{help}");
    }
}
