"""From an idea to closed tasks: documents, a breakdown into tasks, and the pipeline that does them."""
