fn main() -> std::process::ExitCode {
    regogate_kubernetes::main()
}
