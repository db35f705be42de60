//! Keeps `--help` short, with the everyday commands and flags first. The rest still works.

use std::fmt::Write;

use clap::Command;

const GROUPS: [(&str, &str); 2] = [
    (
        "Commands",
        "install cluster fleet status doctor drain resume uninstall",
    ),
    (
        "For scripts, and for installing by hand",
        "manifest measure wait-rollout check config remove-gate completions man",
    ),
];

/// Named on one line, since nobody types them.
const RUN_BY_PODS: &str = "run, prestop, guard, copy-to, clean-up, controller, webhook";

pub fn shortened(command: Command) -> Command {
    grouped(command.mut_subcommands(|command| match command.get_name() {
        "install" => with_settings(
            command,
            "gate shadow checker endpoint min-peers hold-timeout node-proxies",
        ),
        "manifest" => with_settings(command, "gate peer"),
        "uninstall" => with_settings(command, ""),
        _ => command,
    }))
}

/// Hides all of the agent's settings but these.
fn with_settings(command: Command, shown: &str) -> Command {
    let settings = crate::config::Config::keys();
    let command = command.mut_args(|flag| {
        let name = flag.get_long().unwrap_or_default();
        if shown.split_whitespace().any(|one| one == name) {
            flag.help_heading("Common settings")
        } else if settings.iter().any(|key| key == name) {
            flag.hide(true)
        } else {
            flag
        }
    });
    let own = command.get_after_help().map(|text| format!("\n{text}"));
    command.after_help(format!(
        "It takes every setting that `drainward run --help` lists.{}",
        own.unwrap_or_default()
    ))
}

/// clap would show all commands under one heading.
fn grouped(command: Command) -> Command {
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
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n{style}Options:{style:#}\n{{options}}\n\n\
         Pods and services run these: {RUN_BY_PODS}.\n\
         `drainward help COMMAND` describes any command.\n"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::args::command;

    fn help_of(name: &str) -> String {
        let asked = shortened(command()).try_get_matches_from(["drainward", name, "--help"]);
        asked.unwrap_err().to_string()
    }

    #[test]
    fn every_command_is_named_once_and_an_operators_come_first() {
        let help = shortened(command()).render_help().to_string();
        for name in command().get_subcommands().map(Command::get_name) {
            let rows = help.matches(&format!("\n  {name} ")).count();
            let is_for_pods = RUN_BY_PODS.split(", ").any(|one| one == name);
            assert_eq!(rows, usize::from(!is_for_pods), "{name}");
        }
        assert!(help.contains("\n\nCommands:\n  install "), "{help}");
        assert!(help.contains(RUN_BY_PODS), "{help}");
        assert!(help.lines().all(|line| line.len() <= 100), "{help}");
    }

    #[test]
    fn an_everyday_commands_help_fits_a_screen() {
        let everyday = GROUPS[0].1.split(' ');
        for name in everyday.filter(|name| command().find_subcommand(name).is_some()) {
            let help = help_of(name);
            assert!(help.lines().count() <= 32, "{help}");
        }
        let install = help_of("install");
        assert!(install.contains("--min-peers"), "{install}");
        assert!(install.contains("first install]"), "{install}");
    }

    #[test]
    fn a_hidden_setting_is_taken_and_run_lists_it() {
        for name in ["install", "uninstall", "manifest"] {
            let help = help_of(name);
            assert!(!help.contains("--check-fall"), "{help}");
            assert!(help.contains("`drainward run --help`"), "{help}");
        }
        assert!(help_of("run").contains("--check-fall"));
        let given =
            shortened(command()).get_matches_from(["drainward", "install", "--check-fall=7"]);
        let config = crate::config::Config::load(None, given.subcommand().unwrap().1);
        assert_eq!(config.unwrap().check_fall, Some(7));
    }
}
