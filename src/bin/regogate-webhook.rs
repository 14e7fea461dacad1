fn main() -> std::process::ExitCode {
    regogate::cli::webhook::main()
}
