fn main() -> std::process::ExitCode {
    engine::cli::main(std::env::args_os()).into()
}
